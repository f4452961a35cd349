"""The database schema. Each element of `MIGRATIONS` upgrades from the previous format."""

MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE setups (session TEXT PRIMARY KEY, json BLOB NOT NULL) WITHOUT ROWID;

    CREATE TABLE progress (
        session TEXT, track TEXT, json BLOB NOT NULL, PRIMARY KEY (session, track)
    ) WITHOUT ROWID;
    CREATE TABLE baselines (
        session TEXT, track TEXT, output BLOB NOT NULL, PRIMARY KEY (session, track)
    );

    -- An id is a hash of the occurrence, so its uniqueness is what makes a run happen only once.
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY, session TEXT NOT NULL, track TEXT NOT NULL, title TEXT NOT NULL,
        stage TEXT NOT NULL, trace TEXT NOT NULL,
        id TEXT NOT NULL UNIQUE, routine TEXT NOT NULL, due_ms INTEGER NOT NULL,
        started_ms INTEGER NOT NULL, ended_ms INTEGER NOT NULL, outcome TEXT NOT NULL,
        reason TEXT NOT NULL, changed INTEGER NOT NULL, woke INTEGER NOT NULL, cost_usd REAL,
        result TEXT NOT NULL, late INTEGER NOT NULL, count INTEGER NOT NULL
    );
    CREATE INDEX runs_of_session ON runs (session);
    CREATE INDEX runs_of_routine ON runs (routine);
    CREATE INDEX runs_open ON runs (session) WHERE outcome = 'running';
    CREATE TABLE run_texts (
        run TEXT PRIMARY KEY, session TEXT NOT NULL, diff TEXT NOT NULL, reply TEXT NOT NULL
    );
    CREATE INDEX run_texts_of_session ON run_texts (session);
    CREATE TABLE spend (
        session TEXT, day TEXT, runs INTEGER NOT NULL, wakes INTEGER NOT NULL,
        cost_micros INTEGER NOT NULL, unknown_cost_wakes INTEGER NOT NULL,
        wakes_saved INTEGER NOT NULL, PRIMARY KEY (session, day)
    ) WITHOUT ROWID;
    CREATE TABLE holds (
        login TEXT PRIMARY KEY, since_ms INTEGER NOT NULL, until_ms INTEGER NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE agent_states (session TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE turns (
        seq INTEGER PRIMARY KEY, session TEXT NOT NULL, at_ms INTEGER NOT NULL, role TEXT NOT NULL,
        cost_usd REAL, run TEXT NOT NULL, unread INTEGER NOT NULL, text TEXT NOT NULL
    );
    CREATE INDEX turns_of_session ON turns (session);
    CREATE INDEX turns_unread ON turns (session) WHERE unread;

    CREATE TABLE episodes (
        session TEXT, subject TEXT, mark TEXT NOT NULL, defect TEXT NOT NULL,
        PRIMARY KEY (session, subject)
    ) WITHOUT ROWID;
    CREATE TABLE messages (
        id TEXT PRIMARY KEY, session TEXT NOT NULL, routine TEXT NOT NULL, kind TEXT NOT NULL,
        at_ms INTEGER NOT NULL, withheld INTEGER NOT NULL, title TEXT NOT NULL, body TEXT NOT NULL,
        link TEXT NOT NULL, trace TEXT NOT NULL
    );
    CREATE INDEX messages_by_sender ON messages (session, kind, at_ms) WHERE NOT withheld;
    CREATE TABLE deliveries (
        message TEXT, target TEXT, state TEXT NOT NULL, attempts INTEGER NOT NULL,
        next_ms INTEGER NOT NULL, error TEXT NOT NULL, PRIMARY KEY (message, target)
    );
    CREATE INDEX deliveries_unsent ON deliveries (state, target) WHERE state != 'sent';

    CREATE TABLE unwritten (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, kind TEXT NOT NULL,
        item BLOB NOT NULL
    );
    CREATE INDEX unwritten_of_session ON unwritten (session);
    CREATE TABLE summaries (
        session TEXT, track TEXT, outcome TEXT, release_ms INTEGER NOT NULL, item BLOB NOT NULL,
        PRIMARY KEY (session, track, outcome)
    ) WITHOUT ROWID;
    CREATE INDEX summaries_by_release ON summaries (session, release_ms);

    CREATE TABLE decisions (
        seq INTEGER PRIMARY KEY, at_ms INTEGER NOT NULL, event TEXT NOT NULL, session TEXT NOT NULL,
        routine TEXT NOT NULL, title TEXT NOT NULL, detail TEXT NOT NULL, error INTEGER NOT NULL
    );
    CREATE INDEX decisions_of_session ON decisions (session)
    """,
    """
    CREATE TABLE episode_notices (
        session TEXT, subject TEXT, notice_id TEXT, PRIMARY KEY (session, subject, notice_id)
    ) WITHOUT ROWID
    """,
)
