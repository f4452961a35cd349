"""Fake cages, agents and notifier for the runner. Each records its calls in the history."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import nullcontext

from rota.host.process.base import CommandResult
from rota_runner.agents import Failure, FailureKind, TurnResult
from rota_runner.cages import NoWorkerError
from tests.simulation.history import ObservedExecution, SentNotification
from tests.simulation.loop import MINUTE, SECOND, sleep_ms

CHECK_COMMAND, ACTION_COMMAND = "cat watched", "make backup"
# Durations of a turn or a command. The last exceeds every timeout.
DURATIONS_MS = (2 * SECOND, 40 * SECOND, 4 * MINUTE, 25 * MINUTE, 600 * MINUTE)
DURATION_WEIGHTS = (8, 8, 4, 2, 1)


class FakeEnvironment:
    def __init__(self, simulation):
        self.simulation = simulation
        self.rng = simulation.create_rng("outside")
        self.check_values = defaultdict(int)
        """The current output of each routine's check."""
        self.outage_end_ms = defaultdict(int)
        """By (resource, scope), such as ("quota", "garden") or ("notifier", "laptop")."""
        self.reply_counter = itertools.count(1)

    def create_cage_and_agent(self, machine, setup):
        cage_and_agent = FakeCageAndAgent(self, machine, setup)
        return cage_and_agent, cage_and_agent

    def open_sender(self, machine):
        return nullcontext(FakeNotifier(self, machine))

    def has_outage(self, resource, scope):
        return self.simulation.scheduler.now_ms < self.outage_end_ms[resource, scope]


class FakeCageAndAgent:
    """Implements both the cage and the agent of one session."""

    enforces_budget, spec = True, None
    cost_limit_description = denial_remediation = provider = ""
    credential_variables = login_arguments = ()

    def __init__(self, environment, machine, setup):
        self._environment = environment
        self._simulation, self._rng = environment.simulation, environment.rng
        self._machine, self._session = machine, setup.name
        self.caged = setup.cage != "none"

    def compute_login_id(self, spec):
        return self._session

    async def run(self, argv, *, timeout_s, env, stdin=b"", max_stdout_bytes=0):
        self._enter_cage()
        if argv[-1] == CHECK_COMMAND:
            return await self._run_check(env["ROTA_ROUTINE"], timeout_s)
        execution = self._record_execution("command", env["ROTA_ROUTINE"], text=stdin.decode())
        finished_in_time = await self._simulate_work(timeout_s)
        execution.succeeded = finished_in_time and self._rng.random() > 0.15
        return CommandResult(
            0 if execution.succeeded else 2, b"", b"", timed_out=not finished_in_time
        )

    async def run_turn(self, cage, turn):
        self._enter_cage()
        environment, rng = self._environment, self._rng
        if environment.has_outage("login", self._session):
            return TurnResult(failure=Failure(FailureKind.LOGIN, "Please log in"))
        if environment.has_outage("quota", self._session):
            resets_ms = environment.outage_end_ms["quota", self._session]
            reported_reset_ms = rng.choice((resets_ms, resets_ms, None))
            self._simulation.log_event(f"{self._session} is out of quota", counter="quota refusals")
            return TurnResult(
                failure=Failure(FailureKind.QUOTA, "Limit reached", reported_reset_ms)
            )
        execution = self._record_execution("wake", turn.env["ROTA_ROUTINE"], text=turn.prompt)
        execution.budget_usd = turn.budget_usd
        execution.cost_usd = round(turn.budget_usd * rng.choice((0.25, 1)), 6)
        if rng.random() < 0.08:
            self._simulation.workload.start_random_operation(self._session, as_owner=False)
        if not await self._simulate_work(turn.timeout_s):
            return TurnResult(failure=Failure(FailureKind.TIMEOUT, "Killed"))
        if (sample := rng.random()) < 0.15:
            kind = FailureKind.QUOTA if sample < 0.03 else FailureKind.OTHER
            return TurnResult(cost_usd=execution.cost_usd, failure=Failure(kind, "Cut off"))
        if sample < 0.2:
            return TurnResult("I may not.", cost_usd=execution.cost_usd, denied_tools=("Bash",))
        execution.succeeded, execution.reply = True, f"Reply {next(environment.reply_counter)}."
        return TurnResult(execution.reply, cost_usd=execution.cost_usd)

    async def _run_check(self, routine, timeout_s):
        environment, execution = self._environment, self._record_execution("check", routine)
        # Use few values, so that the output often returns to a previous one.
        if self._rng.random() < 0.3:
            environment.check_values[routine] = self._rng.randrange(4)
        if environment.has_outage("checks", self._session) or self._rng.random() < 0.04:
            times_out = self._rng.random() < 0.2
            await asyncio.sleep(timeout_s if times_out else 1)
            return CommandResult(
                6, b"half an answer", b"Could not resolve host", timed_out=times_out
            )
        execution.succeeded, execution.text = True, f"open={environment.check_values[routine]}"
        await sleep_ms(self._rng.uniform(10, 3_000))
        return CommandResult(0, f"{execution.text}\n".encode(), b"")

    def _enter_cage(self):
        asyncio.get_running_loop().check_crash_point()
        if self._environment.has_outage("cage", self._session):
            raise NoWorkerError("No worker is connected.")

    def _record_execution(self, kind, routine, text=""):
        machine, simulation = self._machine, self._simulation
        query = "SELECT id FROM runs WHERE outcome = 'running' AND track = ?"
        claim = machine.ledger.execute(query, (routine,)).fetchone()
        execution = ObservedExecution(
            kind=kind,
            session=self._session,
            routine=routine,
            run_id=claim and claim["id"],
            at_ms=simulation.scheduler.now_ms,
            clock_ms=machine.get_clock_ms(),
            text=text,
        )
        simulation.history.executions.append(execution)
        simulation.log_event(
            f"{kind} of {routine[:8]} in {self._session}, run {execution.run_id}",
            counter=f"{kind}s",
        )
        asyncio.get_running_loop().check_crash_point()
        return execution

    async def _simulate_work(self, timeout_s):
        """Sleep for a random duration, and return whether it ended before `timeout_s`."""
        [duration_ms] = self._rng.choices(DURATIONS_MS, DURATION_WEIGHTS)
        await asyncio.sleep(min(duration_ms / 1000, timeout_s))
        asyncio.get_running_loop().check_crash_point()
        return duration_ms / 1000 < timeout_s


class FakeNotifier:
    def __init__(self, environment, machine):
        self._environment, self._machine = environment, machine
        self._simulation = environment.simulation

    async def send(self, url, title, body):
        runner, simulation = asyncio.get_running_loop(), self._simulation
        await sleep_ms(self._environment.rng.uniform(50, 900))
        runner.check_crash_point()
        if self._environment.has_outage("notifier", self._machine.name):
            simulation.log_event(f"the notifier refuses {title!r}", counter="refused messages")
            return "503 Service Unavailable"
        simulation.history.notifications.append(
            SentNotification(self._machine.name, simulation.scheduler.now_ms, title, body)
        )
        simulation.log_event(f"the phone shows {title!r}", counter="messages")
        runner.check_crash_point()
        return ""
