"""Homes of earlier formats open without loss, and files of later formats are not modified."""

import io
import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from rota.backup.create import write_backup
from rota.backup.restore import restore_backup
from rota.errors import RotaError
from rota.host.paths import Home
from rota.v1 import admin_pb2, fleet_pb2, live_pb2, owner_pb2, schedule_pb2
from rota_bridge import settings
from rota_console.auth.logins import LoginStore
from rota_runner.store.database import Database
from rota_runner.triggers.job_cards import state_file
from rota_sync import identity
from rota_sync.storage.store import SyncStore
from tests.migration.make_stored_home import MNEMONIC, SESSION_WRITE_REQUEST
from tests.support.unsupervised_services import UnsupervisedMachine

HOME_ARCHIVES = sorted(
    Path(__file__).parent.glob("home-*"), key=lambda path: (len(path.name), path.name)
)
# A function that opens each file that Rota stores.
OPENERS = {
    "sync/sync.db": lambda path: SyncStore(path).close(),
    "runner/runner.db": lambda path: Database(path.parent, print).close(),
    "console/logins.db": lambda path: LoginStore(path).close(),
    "sync/identity.json": lambda path: identity.MachineIdentity.load(path.parent),
    "runner/jobs/garden.json": state_file.load_state,
    "bridge/settings.json": lambda path: settings.SettingsStore(path, {}),
}
JSON_FORMATS = {
    "sync/identity.json": ("formatVersion", identity.FORMAT_VERSION),
    "runner/jobs/garden.json": ("format", state_file.FORMAT_VERSION),
    "bridge/settings.json": ("format", settings.FORMAT_VERSION),
}
DATABASES = [name for name in OPENERS if name not in JSON_FORMATS]


def unpack_home(home, directory):
    with tarfile.open(home) as archive:
        assert set(archive.getnames()) <= OPENERS.keys()
        for entry in archive:
            (directory / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (directory / entry.name).write_bytes(archive.extractfile(entry).read())
    return directory


def run_query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def read_format_version(path):
    return run_query(path, "PRAGMA user_version")[0][0]


def read_schema(path):
    rows = run_query(path, "SELECT sql FROM sqlite_schema WHERE sql NOT NULL")
    return sorted(" ".join(sql.split()) for (sql,) in rows)


def create_store(name, directory):
    OPENERS[name](directory / "fresh" / name)
    return directory / "fresh" / name


@pytest.mark.parametrize("home", HOME_ARCHIVES, ids=lambda path: path.name)
def test_stored_home_opens_without_loss(home, tmp_path):
    root = unpack_home(home, tmp_path / "home")
    assert identity.MachineIdentity.load(root / "sync").require_owner().mnemonic == MNEMONIC
    assert (
        state_file.load_state(root / "runner/jobs/garden.json").jobs["sow.job.card"].hash == "hash"
    )
    assert settings.SettingsStore(root / "bridge/settings.json", {}).current.watch.off
    with closing(LoginStore(root / "console/logins.db")) as logins:
        assert [login.browser for login in logins.list_active(now_ms=2)] == ["Firefox"]

    with UnsupervisedMachine(tmp_path, env={"ROTA_ONE_PASS": "1"}) as machine:
        session = machine.get_session("garden")
        assert (session.state, session.refusal, session.policy.max_wakes) == ("active", "", 7)
        listings = machine.schedule.ListRoutines(schedule_pb2.ListRoutinesRequest()).routines
        sow_state, water_state, weed_state = (listing.standing for listing in listings)
        assert (sow_state.newest.routine.notify, sow_state.newest.author) == (
            "Sow the beans.",
            "session",
        )
        assert water_state.commands_approved and weed_state.paused_by_owner
        assert "weekday" in listings[2].when and "07:30" in listings[2].when
        assert listings[1].last_run.result == "Watered."
        assert [notice.id for notice in machine.list_notices()] == [sow_state.newest.id]
        assert (
            machine.as_session("garden").Apply(SESSION_WRITE_REQUEST).results[0].undo
            == sow_state.newest.id
        )

        assert [(run.outcome, run.woke) for run in machine.list_runs()] == [("ok", True)]
        turns = machine.owner.GetConversation(live_pb2.ConversationRequest(session="garden")).turns
        assert "How is it?" in [turn.text for turn in turns]
        [target] = machine.fleet.ListTargets(fleet_pb2.ListTargetsRequest()).targets
        machine.fleet.RemoveTarget(fleet_pb2.RemoveTargetRequest(name=target.name))

    # The stored keys still sign, and the stored baseline still matches.
    with UnsupervisedMachine(tmp_path) as machine:
        setup = machine.admin.GetSession(admin_pb2.SessionName(name="garden"))
        assert (setup.folder, list(setup.secrets)) == ("/srv/garden", ["TAP"])
        setup.folder = str(tmp_path / "garden")
        Path(setup.folder).mkdir()
        machine.admin.UpdateSession(setup)
        request = owner_pb2.RunNowRequest(routine={"routine": "water"}, wait=True)
        assert machine.owner.RunNow(request).run.run.outcome == "unchanged"


@pytest.mark.parametrize("name", DATABASES)
@pytest.mark.parametrize("home", HOME_ARCHIVES, ids=lambda path: path.name)
def test_migrated_schema_equals_new_schema(home, name, tmp_path):
    stored_path = unpack_home(home, tmp_path) / name
    OPENERS[name](stored_path)
    assert read_schema(stored_path) == read_schema(create_store(name, tmp_path)), (
        f"An existing {name} would not get this schema. Leave the released migrations as they "
        "were, append a new one, and run `python -m tests.migration.make_stored_home`."
    )


@pytest.mark.parametrize("name", OPENERS)
def test_current_formats_have_stored_home(name, tmp_path):
    stored_path = unpack_home(HOME_ARCHIVES[-1], tmp_path) / name
    if name in JSON_FORMATS:
        key, current_version = JSON_FORMATS[name]
        stored_version = json.loads(stored_path.read_bytes())[key]
    else:
        stored_version, current_version = (
            read_format_version(stored_path),
            read_format_version(create_store(name, tmp_path)),
        )
    assert stored_version == current_version, (
        f"{name} has a new format. Run `python -m tests.migration.make_stored_home`."
    )


@pytest.mark.parametrize("name", OPENERS)
def test_newer_format_is_refused_unmodified(name, tmp_path):
    path = unpack_home(HOME_ARCHIVES[-1], tmp_path) / name
    if name in JSON_FORMATS:
        key, current_version = JSON_FORMATS[name]
        path.write_text(json.dumps({key: current_version + 1, "something": "new"}))
    else:
        run_query(path, f"PRAGMA user_version = {read_format_version(path) + 1}")
    before = path.read_bytes(), set(path.parent.iterdir())
    with pytest.raises(RotaError, match="Upgrade"):
        OPENERS[name](path)
    assert (path.read_bytes(), set(path.parent.iterdir())) == before


def test_backup_contains_every_stored_file(tmp_path):
    old, new = Home(unpack_home(HOME_ARCHIVES[-1], tmp_path / "old")), Home(tmp_path / "new")
    write_backup(old, backup := io.BytesIO(), include_homes=True, now_ms=0)
    restore_backup(new, io.BytesIO(backup.getvalue()), include_homes=True, replace=False)
    assert [name for name in OPENERS if not (new.root / name).exists()] == ["console/logins.db"]
    for name in JSON_FORMATS:
        assert (new.root / name).read_bytes() == (old.root / name).read_bytes()
