"""Constructs the components that all sessions share. Only `app/` uses this container."""

from collections.abc import Callable

from rota.errors import StorageError
from rota_runner.app.dependencies import RunnerDependencies
from rota_runner.calendar_publisher import CalendarPublisher
from rota_runner.execution.notices import NoticeRouter
from rota_runner.notifications.outbox import Outbox
from rota_runner.store.calendar_outbox import CalendarOutbox
from rota_runner.store.conversations import ConversationRepository
from rota_runner.store.database import Database
from rota_runner.store.event_log import EventLog
from rota_runner.store.incidents import IncidentRepository
from rota_runner.store.ledger import RunLedger
from rota_runner.store.progress import ProgressRepository
from rota_runner.store.setups import SetupRepository
from rota_runner.store.spend import QuotaSuspensionRepository, SpendRepository


class RunnerContext:
    """Opens the database, and holds its repositories and the shared outboxes."""

    def __init__(
        self, dependencies: RunnerDependencies, on_fault: Callable[[StorageError], None]
    ) -> None:
        self.dependencies = dependencies
        self.clock = clock = dependencies.clock
        self.machine_name = ""
        """Empty until the first update from sync."""
        self.db = db = Database(dependencies.state_directory, on_fault)
        try:
            self.suspensions = QuotaSuspensionRepository(db)
            self.incidents = IncidentRepository(db)
        except BaseException:
            db.close()
            raise
        self.setups = SetupRepository(db)
        self.progress = ProgressRepository(db)
        self.ledger = RunLedger(db)
        self.spending = SpendRepository(db)
        self.conversations = ConversationRepository(db)
        self.event_log = EventLog(db, clock)
        self.outbox = Outbox(db, clock, self.event_log, dependencies.console_url)
        self.notice_router = NoticeRouter(clock, self.outbox, self.conversations)
        self.publisher = CalendarPublisher(
            db, CalendarOutbox(db), clock, dependencies.sync, self.event_log
        )
        self.incidents.on_resolve = self.publisher.enqueue_resolved_notice
