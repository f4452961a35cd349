"""Fakes of the runner's cages, agents, notification sender and sync, for virtual time."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace

from rota.errors import UnavailableError
from rota.host.process.base import CommandResult
from rota_runner.agents import Failure, FailureKind, TurnResult
from rota_runner.cages import NoWorkerError


@dataclass
class FakeCommand:
    """The output, exit code and duration of a command in `FakeCage`."""

    stdout: str = ""
    exit_code: int = 0
    stderr: str = ""
    duration_s: float = 0


class FakeCage:
    """Looks up each command in `harness.commands`, which holds a `FakeCommand` or its stdout."""

    def __init__(self, harness, setup):
        self.spec, self.caged, self._harness = setup, setup.cage != "none", harness

    async def run(self, argv, *, timeout_s, stdin=b"", env=None, **_):
        harness, command = self._harness, argv[-1]
        if harness.cage_is_absent:
            raise NoWorkerError("No worker is connected.")
        harness.executed_commands.append(
            SimpleNamespace(command=command, at_ms=harness.get_now_ms(), stdin=stdin)
        )
        behaviour = harness.commands.get(command, "")
        behaviour = behaviour if isinstance(behaviour, FakeCommand) else FakeCommand(behaviour)
        await asyncio.sleep(min(behaviour.duration_s, timeout_s))
        return CommandResult(
            behaviour.exit_code,
            behaviour.stdout.encode(),
            behaviour.stderr.encode(),
            behaviour.duration_s > timeout_s,
        )


class FakeAgent:
    """Returns `harness.turn_result`, which is a `TurnResult` or a function of the wake."""

    kind = "command"
    enforces_budget = True
    credential_variables, login_arguments = (), ("login",)
    provider = cost_limit_description = ""
    denial_remediation = "Allow it in the agent's settings."

    def __init__(self, harness, setup):
        self._harness, self._setup = harness, setup

    def compute_login_id(self, _):
        return self._setup.secrets.get("KEY", self._setup.name)

    async def run_turn(self, _, turn):
        harness = self._harness
        if harness.cage_is_absent:
            raise NoWorkerError("No worker is connected.")
        wake = SimpleNamespace(session=self._setup.name, at_ms=harness.get_now_ms(), turn=turn)
        harness.wakes.append(wake)
        await asyncio.sleep(min(harness.turn_duration_s, turn.timeout_s))
        if harness.turn_duration_s > turn.timeout_s:
            return TurnResult(failure=Failure(FailureKind.TIMEOUT, "It did not finish."))
        return harness.turn_result(wake) if callable(harness.turn_result) else harness.turn_result


class FakeSender:
    """Records messages for all targets. `errors` maps a failing URL to its error text."""

    def __init__(self, get_now_ms):
        self.received, self.attempts, self.errors = [], [], {}
        self._get_now_ms = get_now_ms

    @asynccontextmanager
    async def open(self):
        yield self

    async def send(self, url, title, body):
        message = SimpleNamespace(url=url, title=title, body=body, at_ms=self._get_now_ms())
        self.attempts.append(message)
        if url not in self.errors:
            self.received.append(message)
        return self.errors.get(url, "")


class FakeSync:
    """Stores recorded runs and notices, deduplicated by id like the calendar."""

    def __init__(self, get_now_ms):
        self.runs, self.notices, self.unapproved, self.written_ms = {}, {}, [], {}
        self.is_down = False
        self.brief_text = "Today: nothing."
        self._get_now_ms = get_now_ms

    async def record(self, request):
        if self.is_down:
            raise UnavailableError("Sync is down.")
        for run in request.runs:
            self.runs.setdefault(run.id, run)
            self.written_ms.setdefault(run.id, self._get_now_ms())
        for notice in request.incidents:
            self.notices.setdefault(notice.id, notice)
        self.unapproved += request.unapproved

    async def get_brief(self):
        return self.brief_text
