"""Generates random owner and session operations against the real API."""

import itertools

from rota.errors import RotaError, StorageError, UnavailableError
from rota.rpc.status import translate_rpc_errors
from rota.v1 import owner_pb2 as owner
from rota.v1 import schedule_pb2 as schedule
from rota.v1.owner_pb2_grpc import OwnerStub
from rota.v1.schedule_pb2_grpc import ScheduleStub
from tests.simulation.channel import SimulatedChannel
from tests.simulation.fakes import ACTION_COMMAND, CHECK_COMMAND
from tests.simulation.loop import DAY, HOUR, MINUTE, SECOND, sleep_ms
from tests.simulation.rules import ReferenceRule, to_local_time

POLICY_CHOICES = {
    "max_wakes": (1, 2, 4, 24),
    "max_runs": (3, 8, 10_000, 10_000),
    "max_cost_usd": (0.5, 1, 5),
    "quiet": ("", "", "23:00-06:00", "01:30-02:30", "12:00-14:00"),
    "paused": (True, False, False),
    "writes": ("free", "free", "ask"),
}
ROUTINE_CHOICES = {
    "max_cost_usd": (0.05, 0.4, 1),
    "timeout_ms": (2 * MINUTE, 10 * MINUTE, 45 * MINUTE),
    "missed": ("latest", "latest", "skip", "all"),
    "max_late_ms": (0, 0, 0, HOUR),
    "lock_group": ("", "", "disk"),
}


class WorkloadGenerator:
    def __init__(self, simulation):
        self._simulation, self._rng = simulation, simulation.create_rng("people")
        self._name_counter = itertools.count(1)

    def start_random_operation(self, session=None, *, as_owner=None):
        """Start one random operation as the owner or the session, if its machine is running."""
        rng, simulation = self._rng, self._simulation
        session = simulation.history.sessions[
            session or rng.choice(list(simulation.history.sessions))
        ]
        as_owner = rng.random() < 0.6 if as_owner is None else as_owner
        machine = (
            rng.choice(simulation.owner_devices)
            if as_owner
            else simulation.machines[session.machine]
        )
        operation_weights = {self._add_routine: 1, self._edit_routine: 6, self._restore_routine: 1}
        if as_owner:
            operation_weights |= {self._set_policy: 2, self._run_now: 2, self._process_inbox: 3}
        [operation] = rng.choices(list(operation_weights), list(operation_weights.values()))
        if machine.is_awake and machine.sync:
            simulation.driver.start_task(
                operation(_ApiClient(simulation, machine, session, as_owner=as_owner))
            )

    def add_imminent_routines(self):
        """Add two routines that are due soon to one session, so that faults overlap runs."""
        simulation = self._simulation
        session = self._rng.choice(list(simulation.history.sessions.values()))
        for machine in simulation.owner_devices[0], simulation.machines[session.machine]:
            client = _ApiClient(
                simulation, machine, session, as_owner=machine in simulation.owner_devices
            )
            simulation.driver.start_task(self._add_routine(client))

    async def edit_while_disconnected(self):
        """Disconnect the second owner device, while both and the session edit the same routines."""
        rng, simulation = self._rng, self._simulation
        if len(simulation.owner_devices) < 2:
            return
        await sleep_ms(rng.uniform(MINUTE, HOUR))
        device = simulation.owner_devices[1]
        session = rng.choice(list(simulation.history.sessions.values()))
        links = [link for link in simulation.network.links if device in link.machines]
        simulation.log_event(f"{device.name} is disconnected", counter="disconnected owner devices")
        for link in links:
            link.disconnection_count += 1
            link.refresh()
        for _ in range(rng.randint(4, 12)):
            machine = rng.choice(
                [*simulation.owner_devices * 2, simulation.machines[session.machine]]
            )
            as_owner = machine in simulation.owner_devices
            edits = (
                [self._edit_routine] * 6 + [self._restore_routine] + [self._set_policy] * as_owner
            )
            if machine.is_awake and machine.sync:
                client = _ApiClient(simulation, machine, session, as_owner=as_owner)
                simulation.driver.start_task(rng.choice(edits)(client))
            await sleep_ms(rng.uniform(SECOND, 5 * MINUTE))
        simulation.log_event(f"{device.name} is connected again")
        for link in links:
            link.disconnection_count -= 1
            link.refresh()

    async def add_long_term_routine(self, session):
        simulation = self._simulation
        await self._add_routine(
            _ApiClient(simulation, simulation.owner_devices[0], session, as_owner=True),
            is_long_term=True,
        )

    async def _add_routine(self, client, *, is_long_term=False):
        rng = self._rng
        draft = {name: rng.choice(values) for name, values in ROUTINE_CHOICES.items()}
        action = rng.choice(("prompt", "prompt", "prompt", "prompt", "run", "notify"))
        draft[action] = ACTION_COMMAND if action == "run" else "Look at the garden."
        if action != "notify" and rng.random() < 0.65:
            draft["checks"] = {"values": [CHECK_COMMAND]}
        if rng.random() < 0.08:
            draft["remind_min"] = {"values": [30]}
        if rng.random() < 0.08 and not is_long_term:
            draft["attendees"] = {"values": ["guest@example.org"]}
        draft |= self._generate_rule(client, is_long_term=is_long_term).to_draft()
        await self._apply_change(
            client, "", put=draft | {"title": f"Routine {next(self._name_counter)}"}
        )

    async def _edit_routine(self, client):
        rng = self._rng
        if routine := self._pick_routine(client):
            name = rng.choice(list(ROUTINE_CHOICES))
            changes = (
                {"put": self._generate_rule(client, is_long_term=rng.random() < 0.2).to_draft()},
                {"put": {name: rng.choice(ROUTINE_CHOICES[name])}},
                {"put": {"location": f"Room {next(self._name_counter)}"}},
                {"put": {"enabled": False}},
                {"put": {"enabled": True}},
                {"remove": True},
            )
            await self._apply_change(client, routine, **rng.choices(changes, (3, 2, 2, 2, 2, 1))[0])

    async def _restore_routine(self, client):
        if routine := self._pick_routine(client):
            await self._apply_change(client, routine, restore="")

    async def _apply_change(self, client, routine, **change):
        changes = [{"session": client.session.name, "routine": routine, **change}]
        request = schedule.ApplyRequest(changes=changes, confirmed=self._rng.random() < 0.8)
        response = await client.call("Apply", request, change.get("put", {}))
        if response and response.results[0].undo and self._rng.random() < 0.2:
            await sleep_ms(self._rng.choice((SECOND, MINUTE, 9 * MINUTE, 11 * MINUTE)))
            await client.call("Undo", schedule.UndoRequest(token=response.results[0].undo))

    async def _set_policy(self, client):
        name = self._rng.choice(list(POLICY_CHOICES))
        setting = {name: self._rng.choice(POLICY_CHOICES[name])}
        await client.call(
            "SetPolicy", owner.SetPolicyRequest(session=client.session.name, **setting)
        )
        if setting.get("paused"):
            await sleep_ms(self._rng.uniform(MINUTE, 6 * HOUR))
            resume_request = owner.SetPolicyRequest(session=client.session.name, paused=False)
            await client.call("SetPolicy", resume_request)

    async def _run_now(self, client):
        if routine := self._pick_routine(client):
            routine_reference = {"session": client.session.name, "routine": routine}
            force = self._rng.random() < 0.4
            await client.call("RunNow", owner.RunNowRequest(routine=routine_reference, force=force))

    async def _process_inbox(self, client):
        rng = self._rng
        inbox = await client.call("GetInbox", owner.GetInboxRequest(session=client.session.name))
        for notice in inbox.notices[:6] if inbox else ():
            decision = owner.NoticeActionRequest(notice=notice.id, confirmed=True)
            if notice.kind == "request":
                await client.call(rng.choice(("Approve", "Approve", "Deny")), decision)
            elif notice.kind == "change" and rng.random() < 0.2:
                await client.call("Revert", decision)
        if rng.random() < 0.5:
            await client.call("Dismiss", owner.DismissRequest(all=True))

    def _pick_routine(self, client):
        """Return a random routine id, biased to the newest routines, which run most often."""
        entries = self._simulation.history.stored_entries[
            client.machine.name, client.session.calendar_id
        ]
        routine_ids = list(
            dict.fromkeys(entry.payload["id"] for entry in entries if entry.type == "event.put")
        )
        return routine_ids and self._rng.choice(routine_ids[-self._rng.choice((1, 2, 100)) :])

    def _generate_rule(self, client, *, is_long_term):
        rng, zone, now_ms = self._rng, client.session.zone, client.machine.get_clock_ms()
        if is_long_term:
            day = to_local_time(now_ms + rng.randrange(1, 4) * DAY, zone)
            start = f"{day:%Y-%m-%d}T{rng.choice(('02:20', '01:45', '00:00', '08:00'))}"
            recurrence = rng.choice((("WEEKLY", 2, 6), ("WEEKLY", 3, 5), ("DAILY", 17, 6)))
            return ReferenceRule(start, zone, *recurrence)
        if rng.random() < 0.2:
            # Early-morning times in the next few days, which may span a DST transition.
            day = to_local_time(now_ms + rng.choice((0, DAY)), zone)
            start = f"{day:%Y-%m-%d}T{rng.choice(('02:20', '02:00', '01:45', '00:10'))}"
            return ReferenceRule(start, zone, "DAILY", 1, 3)
        recurrence = "MINUTELY", rng.choice((10, 20, 45, 150)), rng.choice((1, 5, 7, 9))
        return ReferenceRule.from_start_time(
            now_ms + rng.uniform(MINUTE, 30 * MINUTE), zone, *recurrence
        )


class _ApiClient:
    """Calls the API of `machine` as the owner or as `session`."""

    def __init__(self, simulation, machine, session, *, as_owner):
        self._simulation, self.machine, self.session = simulation, machine, session
        self._author = f"the owner on {machine.name}" if as_owner else session.name
        channel = SimulatedChannel(machine, "owner" if as_owner else "toolgate", session.name)
        self._methods = vars(OwnerStub(channel)) | vars(ScheduleStub(channel))

    async def call(self, method, request, draft=None):
        """Return the response, or None if rejected. An idempotent `request` has 4 attempts."""
        simulation, is_idempotent = self._simulation, hasattr(request, "request_id")
        if is_idempotent:
            request.request_id = str(next(simulation.scheduler.serial_counter))
        for _ in range(4 if is_idempotent else 1):
            simulation.log_event(f"{self._author} asks {method} {' '.join(str(request).split())}")
            try:
                with translate_rpc_errors():
                    response = await self._methods[method](request)
            except (UnavailableError, StorageError):
                await sleep_ms(20 * SECOND)
            except RotaError as error:
                simulation.log_event(f"{self._author} is refused: {error}")
                return None
            else:
                for result in getattr(response, "results", ()):
                    if result.undo:
                        simulation.history.acknowledged_writes.append(
                            (self.session, result.undo, draft or {})
                        )
                        routine = result.listing.standing.newest.routine.id
                        simulation.log_event(
                            f"{routine[:8]} is saved as {result.undo}", counter=f"{method} writes"
                        )
                return response
        return None
