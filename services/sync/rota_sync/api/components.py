"""The composition root of sync's upper layers."""

from rota_sync.api.runner_subscription import RunnerSubscription
from rota_sync.node import SyncNode
from rota_sync.notices.inbox import InboxReader
from rota_sync.notices.pending import PendingNotices
from rota_sync.reports.brief import BriefReporter
from rota_sync.reports.health import HealthReporter
from rota_sync.reports.runner_queries import RunnerQueries
from rota_sync.reports.runs import RunReporter
from rota_sync.reports.status import StatusReporter
from rota_sync.routines.resolver import CalendarResolver
from rota_sync.writes.conversations import ConversationRelay
from rota_sync.writes.coordinator import WriteCoordinator
from rota_sync.writes.inbox_actions import InboxActions
from rota_sync.writes.policy_update import PolicyUpdater
from rota_sync.writes.restore import RestoreHandler
from rota_sync.writes.runner_commands import RunnerCommands
from rota_sync.writes.runner_records import RunnerRecordWriter
from rota_sync.writes.secret_check import SecretChecker
from rota_sync.writes.session_grants import SessionGrants
from rota_sync.writes.writer import CalendarWriter


class SyncComponents:
    """Constructs each reader and writer once. Only `roles` and tests hold this object."""

    def __init__(self, node: SyncNode) -> None:
        fleet, replica, store, network = node.fleet, node.replica, node.store, node.network
        keyring, fleet_writer = node.keyring, node.fleet_writer
        live_calls, clock = node.live_calls, node.replica.clock
        self._node = node
        self.resolver = resolver = CalendarResolver(fleet, replica)
        self.inbox = InboxReader(resolver, fleet, clock)

        self.writer = writer = CalendarWriter(keyring, replica, network)
        self.secret_checker = SecretChecker(resolver, network, live_calls)
        self.coordinator = WriteCoordinator(resolver, writer, replica, store)
        self.inbox_actions = InboxActions(resolver, self.inbox, writer, fleet_writer, store, clock)
        self.restore_handler = RestoreHandler(self.inbox_actions, self.coordinator)
        self.policy_updater = PolicyUpdater(resolver, writer, self.secret_checker, clock)
        self.session_grants = SessionGrants(
            fleet, fleet_writer, replica, network, self.policy_updater, node.describe_session
        )
        self.record_writer = RunnerRecordWriter(resolver, writer, fleet, fleet_writer, clock)
        self.runner_commands = RunnerCommands(resolver, writer, fleet, network, live_calls)
        self.conversations = ConversationRelay(resolver, fleet, live_calls)

        runner_queries = RunnerQueries(fleet, network, live_calls)
        self.run_reporter = RunReporter(resolver, runner_queries, network)
        self.status_reporter = StatusReporter(resolver, runner_queries)
        self.health_reporter = HealthReporter(resolver, runner_queries, fleet, keyring, clock)
        self.brief_reporter = BriefReporter(resolver, runner_queries, self.inbox, clock)

    def create_subscription(self, position: int) -> RunnerSubscription:
        """Create the state of a `Runner.Watch` stream whose notices start after `position`."""
        fleet, clock = self._node.fleet, self._node.replica.clock
        pending_notices = PendingNotices(self.resolver, fleet, self._node.store, clock, position)
        return RunnerSubscription(self.resolver, fleet, self._node.keyring, clock, pending_notices)
