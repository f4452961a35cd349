"""Runs the real runner and database on a virtual clock.

Times are local to `ZONE`: "08:00" is the next occurrence of that time, and
"2027-03-28 08:00" is absolute.
"""

import asyncio
import itertools
from dataclasses import replace
from datetime import datetime, time, timedelta

from rota import recurrence
from rota.model import Author, Policy, Routine, RoutineState, RunRequest, Version
from rota.recurrence.parsing.parser import parse_schedule
from rota.rpc.convert import to_fields
from rota.rpc.status import build_error
from rota.v1 import live_pb2, runner_pb2
from rota_runner.agents import TurnResult
from rota_runner.api.live_handler import LiveCallHandler
from rota_runner.app.dependencies import RunnerDependencies
from rota_runner.app.modes import ContinuousMode, OnePassMode
from rota_runner.app.recovery import StorageFaultRecovery
from rota_runner.runtime.clock import WallClock
from rota_runner.store.setups import SessionSetup
from tests.support.runner_fakes import FakeAgent, FakeCage, FakeSender, FakeSync
from tests.support.virtual_time import VirtualLoop

ZONE = "Europe/Prague"
GRACE_PERIOD_S = 1


class RunnerHarness:
    """A context manager that starts a runner with the session "main" and the target "phone"."""

    def __init__(self, state_directory, *, start="2027-01-11 07:00", console_url=""):
        self.state_directory, self.console_url = state_directory, console_url
        self.loop = VirtualLoop()
        self._offset_ms = recurrence.local_to_ms(datetime.fromisoformat(start), ZONE)
        self._sequence_numbers = itertools.count(1)

        self.commands, self.executed_commands, self.cage_is_absent = {}, [], False
        self.turn_result = TurnResult("Done.", cost_usd=0.01)
        self.turn_duration_s, self.wakes = 0, []
        self.sender, self.sync = FakeSender(self.get_now_ms), FakeSync(self.get_now_ms)

        self.calendars, self.policies, self.refusals, self.run_requests = {}, {}, {}, {}
        self.targets, self.notices = [{"name": "phone", "url": "phone://"}], []
        self.earlier_schedules = []
        self.recovery = self._recovery_task = None
        self.start()
        self.add_session("main")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self.loop.close()

    # Time

    def get_now_ms(self):
        return self._offset_ms + round(self.loop.time() * 1000)

    def parse_time_ms(self, text):
        if "-" in text:
            return recurrence.local_to_ms(datetime.fromisoformat(text), ZONE)
        today = recurrence.to_local_time(self.get_now_ms(), ZONE).date()
        days = (
            datetime.combine(today + timedelta(day_offset), time.fromisoformat(text))
            for day_offset in (0, 1)
        )
        return next(
            ms for day in days if (ms := recurrence.local_to_ms(day, ZONE)) > self.get_now_ms()
        )

    def advance(self, duration):
        self._run_loop_for(recurrence.parse_duration(duration) / 1000)

    def advance_to(self, text):
        """Advance to GRACE_PERIOD_S after `text`, so that the runs due then have started."""
        self._run_loop_for((self.parse_time_ms(text) - self.get_now_ms()) / 1000 + GRACE_PERIOD_S)

    def set_clock(self, text):
        """Set the wall clock without advancing loop time, like a suspend or a clock change."""
        self._offset_ms += self.parse_time_ms(text) - self.get_now_ms()
        if self.recovery:
            self.loop.call_soon(self.recovery.dependencies.clock.poll)
        self._run_loop_for(GRACE_PERIOD_S)

    def _run_loop_for(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))
        if (
            self._recovery_task
            and self._recovery_task.done()
            and not self._recovery_task.cancelled()
        ):
            self._recovery_task.result()

    # The runner's process

    def start(self, *, one_pass=False):
        async def start_recovery():
            dependencies = RunnerDependencies(
                state_directory=self.state_directory,
                clock=WallClock(self.get_now_ms, max_poll_interval_s=3_600),
                sync=self.sync,
                build_cage_and_agent=self.build_cage_and_agent,
                open_sender=self.sender.open,
                console_url=self.console_url,
                mode=OnePassMode() if one_pass else ContinuousMode(),
            )
            self.recovery = StorageFaultRecovery(dependencies)
            self._recovery_task = asyncio.create_task(self.recovery.run(self._send_initial_update))

        self.loop.run_until_complete(start_recovery())
        self._run_loop_for(GRACE_PERIOD_S if self.calendars else 0)

    def build_cage_and_agent(self, setup):
        return FakeCage(self, setup), FakeAgent(self, setup)

    def stop(self):
        if self._recovery_task:
            if not self._recovery_task.cancelling():
                self._recovery_task.cancel()
            self.loop.run_until_complete(asyncio.wait([self._recovery_task]))
            if not self._recovery_task.cancelled():
                self._recovery_task.result()
        self.recovery = self._recovery_task = None

    def crash(self):
        """Simulate SIGKILL: stop all writes and discard the uncommitted transaction."""
        self.crash_in_loop()
        self.stop()

    def crash_in_loop(self):
        """Simulate SIGKILL from a loop callback. Call `stop` afterwards."""
        self.context.db.close()
        self._recovery_task.cancel()

    @property
    def context(self):
        return self.recovery.runner._context

    def call_in_loop(self, function, *arguments):
        """Call `function` with `arguments` inside the event loop, and return its result."""

        async def call_function():
            return function(*arguments)

        result = self.loop.run_until_complete(call_function())
        self._run_loop_for(0)
        return result

    # Simulated updates from sync

    def add_session(self, name, **setup):
        setup = {"working_directory": "/work", "agent": "command", "cage": "bwrap", **setup}
        self.call_in_loop(
            self.recovery.runner.save_session,
            SessionSetup(name=name, added_ms=self.get_now_ms(), **setup),
        )
        self.calendars[name], self.run_requests[name] = {}, []
        self.policies[name], self.refusals[name] = Policy(zone=ZONE), ""
        self._send_update(sessions=[self._build_session_update(name, reset=True)])

    def add_routine(self, when, *, session="main", zone=ZONE, **fields):
        """Save a new routine and return its id. `fields` are passed to `save_routine`."""
        routine_id = f"routine-{next(self._sequence_numbers)}"
        schedule = parse_schedule(when, zone=zone, now_ms=self.get_now_ms())
        self.save_routine(
            session, Routine(id=routine_id, title=routine_id, schedule=schedule), **fields
        )
        return routine_id

    def edit_routine(self, routine_id, *, when=None, **fields):
        session = self.get_session_name(routine_id)
        if when:
            fields["schedule"] = parse_schedule(when, zone=ZONE, now_ms=self.get_now_ms())
        self.save_routine(session, self.calendars[session][routine_id].routine, **fields)

    def save_routine(
        self, session, routine, *, by="owner", approved=False, written=None, invalid="", **fields
    ):
        fields = {
            field_name: tuple(value) if isinstance(value, list) else value
            for field_name, value in fields.items()
        }
        version = Version(
            id=f"version-{next(self._sequence_numbers)}",
            author=Author(by),
            written_ms=self.parse_time_ms(written) if written else self.get_now_ms(),
            routine=replace(routine, **fields),
            invalid=invalid,
        )
        routine_state = RoutineState(newest=version, commands_approved=approved)
        if previous_state := self.calendars[session].get(routine.id):
            resumed = version.routine.enabled and not previous_state.routine.enabled
            resumed_ms = version.written_ms if resumed else previous_state.resumed_ms
            routine_state = replace(routine_state, resumed_ms=resumed_ms)
        self.calendars[session][routine.id] = routine_state
        self._send_update(sessions=[self._build_session_update(session, [routine_state])])

    def get_session_name(self, routine_id):
        return next(name for name, routines in self.calendars.items() if routine_id in routines)

    def set_policy(self, session="main", **fields):
        self.policies[session] = replace(self.policies[session], **fields)
        self._send_update(sessions=[self._build_session_update(session)])

    def set_refusal(self, refusal, session="main"):
        self.refusals[session] = refusal
        self._send_update(sessions=[self._build_session_update(session)])

    def set_targets(self, *targets):
        self.targets = list(targets)
        self._send_update(targets={"targets": self.targets})

    def send_notice(self, notice):
        self.notices.append(to_fields(notice))
        self._send_update(notices=self.notices[-1:], position=len(self.notices))

    def request_run(self, routine_id, *, force=False):
        session, expires_ms = self.get_session_name(routine_id), self.get_now_ms() + 900_000
        name = f"request-{next(self._sequence_numbers)}"
        self.run_requests[session].append(
            RunRequest(id=name, routine=routine_id, force=force, expires_ms=expires_ms)
        )
        self._send_update(sessions=[self._build_session_update(session)])
        return name

    def run_now(self, routine_id, *, force=False):
        run_request = self.request_run(routine_id, force=force)
        return self.call_live(
            "await_run", session=self.get_session_name(routine_id), request_id=run_request
        ).run

    async def _send_initial_update(self, runner):
        update = runner_pb2.Update(
            sessions=[self._build_session_update(name, reset=True) for name in self.calendars],
            notices=self.notices[runner.position :],
            position=len(self.notices),
            targets={"targets": self.targets},
            machine="laptop",
            current=True,
        )
        runner.apply_update(update)

    def _build_session_update(self, name, routine_states=(), *, reset=False):
        return {
            "session": name,
            "calendar_id": f"calendar-of-{name}",
            "reset": reset,
            "earlier_schedules": self.earlier_schedules,
            "policy": to_fields(self.policies[name]),
            "refusal": self.refusals[name],
            "run_requests": [to_fields(run_request) for run_request in self.run_requests[name]],
            "routines": map(to_fields, self.calendars[name].values() if reset else routine_states),
        }

    def _send_update(self, **update):
        if self.recovery and not self.recovery.fault_message:
            self.call_in_loop(self.recovery.runner.apply_update, runner_pb2.Update(**update))

    # Queries

    def call_live(self, kind, **request):
        """Make the live call `kind`. Return its response, or raise its failure as a RotaError."""
        call = live_pb2.LiveCall(**{kind: request})
        reply = self.loop.run_until_complete(LiveCallHandler(self.recovery).handle_call(call))
        if reply.HasField("failure"):
            raise build_error(reply.failure.code, reply.failure.message, reply.failure.field)
        return getattr(reply, kind)

    def list_run_details(self, routine_id=""):
        return list(self.call_live("list_runs", routine=routine_id, limit=100_000).runs)

    def list_runs(self, routine_id=""):
        return [detail.run for detail in self.list_run_details(routine_id)]

    def list_outcomes(self, routine_id=""):
        return [run.outcome for run in self.list_runs(routine_id)]

    def get_routine_status(self, routine_id):
        routines = (
            self.call_live("status", session=self.get_session_name(routine_id)).sessions[0].routines
        )
        return next(status for status in routines if status.routine == routine_id)

    def get_spend(self, session="main"):
        return self.call_live("status", session=session).sessions[0].spend[-1]

    def list_notice_kinds(self):
        self._run_loop_for(GRACE_PERIOD_S)
        return [notice.kind for notice in self.sync.notices.values()]


def format_times(records, field="at_ms", time_format="%H:%M"):
    """Format the timestamp `field` of each of `records` as a local time in `ZONE`."""
    return [
        f"{recurrence.to_local_time(getattr(record, field), ZONE):{time_format}}"
        for record in records
    ]
