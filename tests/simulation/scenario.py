"""One seed's scenario: set up a fleet, run it for months with faults, quiesce, and read state."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime

from rota.model import Policy
from rota.v1.notice_pb2 import Target
from rota.v1.owner_pb2 import GetInboxRequest
from rota.v1.owner_pb2_grpc import OwnerStub
from rota.v1.schedule_pb2 import ListRoutinesRequest, ListSessionsRequest
from rota.v1.schedule_pb2_grpc import ScheduleStub
from rota_sync.crypto.key_derivation import generate_mnemonic
from rota_sync.fleet import grants
from rota_sync.fleet.join_tokens import create_invitation
from rota_sync.fleet.machines import add_machine
from rota_sync.fleet.records import MachineRole
from rota_sync.fleet.targets import put_target
from rota_sync.identity import MachineIdentity, OwnerKeys
from tests.simulation import faults
from tests.simulation.channel import SimulatedChannel
from tests.simulation.fakes import FakeEnvironment
from tests.simulation.history import SimulatedSession, SimulationHistory
from tests.simulation.loop import (
    DAY,
    HOUR,
    MINUTE,
    MonotonicClock,
    SimulatedProcess,
    VirtualScheduler,
    sleep_ms,
)
from tests.simulation.machine import SimulatedMachine
from tests.simulation.network import SimulatedNetwork
from tests.simulation.workload import POLICY_CHOICES, WorkloadGenerator

# Each seed spans one of these transitions in the owner's time zone.
DST_TRANSITIONS = (
    ("Europe/Prague", "2027-03-28T01:00Z"),
    ("Europe/Prague", "2027-10-31T01:00Z"),
    ("America/New_York", "2027-03-14T07:00Z"),
    ("America/New_York", "2027-11-07T06:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
    ("America/Santiago", "2027-04-04T03:00Z"),
    ("America/Santiago", "2027-09-05T04:00Z"),
)
# Edits and faults occur in a few bursts, so that they overlap each other and active runs.
BURST_COUNTS = (1, 1, 2, 2, 3)
BURST_DURATION_MS = 3 * HOUR
EVENTS_PER_BURST = 18
QUIESCENCE_MS = 3 * DAY


class Simulation:
    """The fleet, workload and faults of `seed`. Its stores are created under `directory`."""

    def __init__(self, seed, directory):
        self.seed, self.directory = seed, directory
        self._rng = rng = self.create_rng("world")
        self._zone, transition = rng.choice(DST_TRANSITIONS)
        transition_ms = round(datetime.fromisoformat(transition).timestamp() * 1000)
        start_ms = transition_ms - rng.randrange(20 * DAY, 60 * DAY)
        self._end_ms = transition_ms + rng.randrange(40 * DAY, 80 * DAY)
        extra_bursts = range(rng.choice(BURST_COUNTS) - 1)
        extra_burst_times_ms = (rng.randrange(start_ms + DAY, self._end_ms) for _ in extra_bursts)
        self._burst_times_ms = sorted(
            [transition_ms - rng.randrange(BURST_DURATION_MS), *extra_burst_times_ms]
        )

        self.scheduler = VirtualScheduler(start_ms)
        self.driver = SimulatedProcess("the driver", self.scheduler, MonotonicClock(self.scheduler))
        self.history = SimulationHistory()
        self.trace = []
        self.counts = Counter()
        self.machines = {}
        self.network, self.environment, self.workload = (
            SimulatedNetwork(self),
            FakeEnvironment(self),
            WorkloadGenerator(self),
        )

    @property
    def owner_devices(self):
        return [machine for machine in self.machines.values() if machine.role is MachineRole.OWNER]

    def create_rng(self, purpose):
        return random.Random(f"{self.seed} {purpose}")

    def log_event(self, description, *, counter=None):
        self.trace.append((self.scheduler.now_ms, description))
        if counter:
            self.counts[counter] += 1

    def format_trace(self):
        return [f"{format_timestamp(at_ms)} {description}" for at_ms, description in self.trace]

    def run(self):
        try:
            scenario_task = self.driver.start_task(self._run_scenario())
            self.scheduler.run_until(lambda: scenario_task.done() or self.scheduler.errors)
        finally:
            self.driver.kill()
            for machine in self.machines.values():
                machine.close()
            self.scheduler.run_until(lambda: not self.scheduler.queue)
        if self.scheduler.errors:
            raise self.scheduler.errors[0]

    async def _run_scenario(self):
        await self._set_up()
        fault_injector = faults.FaultInjector(self)
        for burst_ms in self._burst_times_ms:
            await sleep_ms(burst_ms - self.scheduler.now_ms)
            self.workload.add_imminent_routines()
            self.driver.start_task(self.workload.edit_while_disconnected())
            for _ in range(EVENTS_PER_BURST):
                self._rng.choice(
                    (fault_injector.inject_random_fault, self.workload.start_random_operation)
                )()
                # Some events are under 300 ms apart.
                await sleep_ms(
                    self._rng.choice((300, MINUTE, BURST_DURATION_MS / 4)) * self._rng.random()
                )
        await sleep_ms(max(self._end_ms - self.scheduler.now_ms, faults.MAX_DOWNTIME_MS))
        fault_injector.cancel_pending_crashes()
        await sleep_ms(QUIESCENCE_MS)
        await self._collect_final_state()

    async def _set_up(self):
        rng, owner = self._rng, OwnerKeys(generate_mnemonic())
        laptop = self._add_machine(
            "laptop", MachineRole.OWNER, create_invitation(owner, "laptop", as_owner=True)
        )
        laptop.sessions = [("desk", rng.choice(("bwrap", "none")))] * (rng.random() < 0.25)
        laptop.start_services()
        await sleep_ms(MINUTE)
        hub = rng.choice(("relay", "laptop"))
        roles = {"shed": MachineRole.AGENT} | (
            {"relay": MachineRole.BRIDGE} if hub == "relay" else {}
        )
        roles |= rng.choice(
            ({}, {"attic": MachineRole.AGENT}, *[{"tablet": MachineRole.OWNER}] * 3)
        )
        for name, role in roles.items():
            machine = self._add_machine(
                name, role, await self._call_as_owner(add_machine, name, role)
            )
            if role is MachineRole.AGENT:
                machine.sessions = [(f"{name}-agent", rng.choice(("bwrap",) * 4 + ("none",)))]
            machine.start_services()
        for machine in self.machines.values():
            if machine.name != hub:
                self.network.add_link(machine, self.machines[hub])
        if hub == "relay" and rng.random() < 0.3:
            self.network.add_link(laptop, self.machines["shed"])
        await self._call_as_owner(put_target, Target(name="phone", url="sim://", zone=self._zone))
        await sleep_ms(MINUTE)
        for machine in self.machines.values():
            for name, cage in machine.sessions:
                await self._grant_schedule(machine, name, cage)
        await sleep_ms(MINUTE)
        for session in self.history.sessions.values():
            await self.workload.add_long_term_routine(session)

    def _add_machine(self, name, role, invitation):
        self.machines[name] = SimulatedMachine(
            self, name, role, MachineIdentity.from_invitation(invitation, generate_mnemonic())
        )
        return self.machines[name]

    async def _grant_schedule(self, machine, name, cage):
        policy_fields = ("max_wakes", "max_cost_usd", "quiet")
        policy = Policy(
            zone=self._zone,
            **{field: self._rng.choice(POLICY_CHOICES[field]) for field in policy_fields},
        )

        def grant_and_get_calendar_id(writer):
            grants.grant_schedule(writer, writer.fleet.get_session(name), policy)
            return writer.fleet.get_session(name).calendar_id

        calendar_id = await self._call_as_owner(grant_and_get_calendar_id)
        self.log_event(f"{name} on {machine.name} has cage {cage} and {policy}")
        self.history.sessions[name] = SimulatedSession(
            name, machine.name, calendar_id, self._zone, is_caged=cage != "none"
        )

    async def _call_as_owner(self, operation, *args):
        sync, result_future = self.machines["laptop"].sync, self.driver.create_future()
        sync.call_soon(lambda: result_future.set_result(operation(sync.node.fleet_writer, *args)))
        return await result_future

    async def _collect_final_state(self):
        history = self.history
        history.end_ms = self.scheduler.now_ms
        self.counts["days"] = (history.end_ms - self.scheduler.start_ms) // DAY
        for name, machine in self.machines.items():
            logs = history.replicas[name] = defaultdict(set)
            for log, *entry in machine.store.execute("SELECT log, id, wire, run FROM entries"):
                logs[log].add(tuple(entry))
            if machine.role is not MachineRole.AGENT:
                history.full_replica_names.append(name)
            if machine.ledger:
                query = "SELECT * FROM deleted_runs UNION ALL SELECT * FROM runs"
                history.runs += map(dict, machine.ledger.execute(query))
        for machine in self.owner_devices:
            channel = SimulatedChannel(machine, "owner")
            routines_response = await ScheduleStub(channel).ListRoutines(
                ListRoutinesRequest(all=True)
            )
            history.listings[machine.name] = {
                listing.standing.newest.routine.id: (listing.standing.newest.id, listing.enabled)
                for listing in routines_response.routines
            }
            sessions_response = await ScheduleStub(channel).ListSessions(ListSessionsRequest())
            history.policies[machine.name] = {
                session.announcement.name: session.policy for session in sessions_response.sessions
            }
            inbox = await OwnerStub(channel).GetInbox(GetInboxRequest(all=True))
            history.inboxes[machine.name] = {
                version_id for notice in inbox.notices for version_id in notice.versions
            }
            conflicts = [notice for notice in inbox.notices if notice.kind == "conflict"]
            history.conflicts[machine.name] = conflicts
        self.counts["conflicts"] = len(conflicts)


def format_timestamp(at_ms):
    return f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3]
