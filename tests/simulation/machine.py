"""A simulated machine: the real sync and runner services, with a virtual clock and a disk."""

import asyncio
from contextlib import suppress

from rota.errors import StorageError
from rota.host.services import RUNNER_STORE_FILE, SYNC_STORE_FILE
from rota_runner.api.sync_client import SyncClient
from rota_runner.app.dependencies import RunnerDependencies
from rota_runner.app.recovery import StorageFaultRecovery
from rota_runner.runtime.clock import MAX_POLL_INTERVAL_S, WallClock
from rota_runner.store.setups import SessionSetup
from rota_sync.api.roles import build_services_by_role
from rota_sync.node import start_node
from rota_sync.storage.store import SyncStore
from tests.simulation import disk
from tests.simulation.channel import SimulatedChannel
from tests.simulation.history import MachineHistory
from tests.simulation.loop import DAY, MonotonicClock, SimulatedProcess

# Archives the rows that retention deletes, because the oracle needs them.
_ARCHIVE_DELETED_RUNS_SQL = """
    CREATE TABLE deleted_runs AS SELECT * FROM runs;
    CREATE TRIGGER archive_deleted_run AFTER DELETE ON runs WHEN old.outcome != 'running'
    BEGIN INSERT INTO deleted_runs VALUES ({}); END
"""


class SimulatedService(SimulatedProcess):
    def __init__(self, machine, service_name):
        super().__init__(
            f"{machine.name}'s {service_name}", machine.simulation.scheduler, machine.uptime
        )
        self.machine = machine
        self.on_commit = lambda: None


class SimulatedMachine:
    def __init__(self, simulation, name, role, identity):
        self.simulation, self.name, self.role, self.identity = simulation, name, role, identity
        self.directory = simulation.directory / name
        self.rng = simulation.create_rng(name)
        self.uptime = MonotonicClock(simulation.scheduler)
        self.history = simulation.history.machine_histories[name] = MachineHistory()
        self.sessions = []
        self.sync = self.runner = None
        self.sync_waiters = []
        self.is_powered = True
        self.is_disk_full = False
        self.clock_skew_ms = 0
        self.store = self.ledger = None
        self._seen_seq = 0
        self._running_ids = set()
        self._processes = {}

    @property
    def is_awake(self):
        return self.uptime.suspended_callbacks is None

    def get_clock_ms(self):
        return self.simulation.scheduler.now_ms + self.clock_skew_ms

    def start_services(self):
        """Start each service that is not running, as the supervisor does."""
        for service_name, entry_point in ("sync", self._run_sync), ("runner", self._run_runner):
            should_run = self.is_powered and (service_name == "sync" or self.sessions)
            if should_run and service_name not in self._processes:
                process = self._processes[service_name] = SimulatedService(self, service_name)
                process.exit_callbacks.append(
                    lambda service_name=service_name: self._handle_exit(service_name)
                )
                process.main = process.start_task(entry_point(process))

    def stop_runner(self):
        """Stop the runner gracefully, as on SIGTERM, so that it records its active runs."""
        if runner := self.runner:
            self.runner = None
            self.record_state_change()
            runner.main.cancel()
            runner.main.add_done_callback(lambda _: runner.kill())

    def set_power(self, is_powered):
        self.is_powered = is_powered
        for process in [] if is_powered else list(self._processes.values()):
            process.kill()
        self.start_services()

    def set_awake(self, is_awake):
        if is_awake:
            self.uptime.resume()
            self._schedule_clock_check()
        else:
            self.uptime.suspend()
        self.record_state_change()

    def set_clock_skew(self, skew_ms):
        self.clock_skew_ms = skew_ms
        self.history.record_clock_skew(self.simulation.scheduler.now_ms, skew_ms)
        self._schedule_clock_check()
        self.record_state_change()

    def set_disk_full(self, is_full):
        self.is_disk_full = is_full
        self.record_state_change()

    def record_state_change(self):
        is_healthy = bool(self.sync and self.runner and self.is_awake and not self.is_disk_full)
        self.history.record_health(self.simulation.scheduler.now_ms, is_healthy=is_healthy)
        self.simulation.network.refresh_links()

    def close(self):
        self.set_power(False)
        for database in filter(None, (self.store, self.ledger)):
            database.close()

    async def _run_sync(self, process):
        store = SyncStore(self.directory / SYNC_STORE_FILE)
        self.store = self.store or disk.open_observer_connection(self.directory / SYNC_STORE_FILE)
        process.on_commit = self._record_new_entries
        try:
            process.node = start_node(self.identity, store, self.get_clock_ms)
        except StorageError:
            process.kill()
            return
        process.services = build_services_by_role(process.node)
        self.sync = process
        self.record_state_change()
        while self.sync_waiters:
            with suppress(asyncio.InvalidStateError):  # The waiter was cancelled.
                self.sync_waiters.pop().set_result(None)

    async def _run_runner(self, process):
        sync_client = SyncClient(SimulatedChannel(self, "runner"))
        environment = self.simulation.environment
        # Polling the clock every 5 s would dominate a seed. `_schedule_clock_check` replaces it.
        process.clock = WallClock(self.get_clock_ms, max_poll_interval_s=400 * DAY / 1000)
        recovery = StorageFaultRecovery(
            RunnerDependencies(
                state_directory=self.directory / "runner",
                clock=process.clock,
                sync=sync_client,
                build_cage_and_agent=lambda setup: environment.create_cage_and_agent(self, setup),
                open_sender=lambda: environment.open_sender(self),
            )
        )
        if self.ledger is None:
            self._initialize_runner(recovery.runner)
        process.on_commit = self._record_runs
        self.runner = process
        self.record_state_change()
        await recovery.run(sync_client.watch_updates)

    def _initialize_runner(self, runner):
        for name, cage in self.sessions:
            runner.save_session(
                SessionSetup(
                    name=name,
                    working_directory="/",
                    agent="claude",
                    cage=cage,
                    added_ms=self.get_clock_ms(),
                )
            )
        self.ledger = disk.open_observer_connection(self.directory / "runner" / RUNNER_STORE_FILE)
        columns = [f"old.{row['name']}" for row in self.ledger.execute("PRAGMA table_info(runs)")]
        self.ledger.executescript(_ARCHIVE_DELETED_RUNS_SQL.format(", ".join(columns)))

    def _schedule_clock_check(self):
        if runner := self.runner:
            runner.call_later(self.rng.uniform(0, MAX_POLL_INTERVAL_S), runner.clock.poll)

    def _handle_exit(self, service_name):
        del self._processes[service_name]
        setattr(self, service_name, None)
        self.record_state_change()
        if service_name == "runner":
            self.history.runner_exit_times_ms.append(self.simulation.scheduler.now_ms)
        if self.is_powered:
            self.simulation.log_event(f"{self.name}'s {service_name} has ended", counter="crashes")
            self.simulation.driver.call_later(
                self.rng.choice((0.5, 2, 30, 1_500)), self.start_services
            )

    def _record_runs(self):
        rows = self.ledger.execute(
            "SELECT id, session, track, outcome, started_ms FROM runs "
            "WHERE outcome IN ('running', 'skipped')"
        )
        self._running_ids = self.simulation.history.record_runs(
            rows, self._running_ids, self.simulation.scheduler.now_ms
        )

    def _record_new_entries(self):
        query = "SELECT seq, log, by_owner, wire FROM entries WHERE seq > ? AND run IS NULL"
        for row in self.store.execute(query, (self._seen_seq,)):
            self._seen_seq = max(self._seen_seq, row["seq"])
            self.simulation.history.record_stored_entry(
                self.name, row, self.simulation.scheduler.now_ms, self.get_clock_ms()
            )
