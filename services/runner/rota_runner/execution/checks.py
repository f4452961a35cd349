"""Runs a routine's checks in its session's cage, and compares their output with the baseline."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from rota.errors import RotaError
from rota.host.process.base import MAX_STDOUT_BYTES
from rota.model import Routine
from rota.telemetry import api
from rota.text import to_single_line
from rota.v1 import live_pb2
from rota_runner.cages import Cage, build_shell_argv
from rota_runner.execution.environment import build_check_environment, build_trace_environment
from rota_runner.rules.check_output import (
    MAX_CHECK_OUTPUT_BYTES,
    CheckOutput,
    build_check_output,
    describe_check_failure,
    describe_exit,
)
from rota_runner.rules.diffs import MAX_DIFF_CHARS, compute_diff, truncate_diff
from rota_runner.rules.pipelines import instrument_check
from rota_runner.rules.run_conditions import UNAPPROVED_REASON, may_run_commands
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.store.progress import ProgressRepository

# Over one second, so that a timestamp in the output differs between the two trials.
TRIAL_INTERVAL_S = 1.1
SAVE_DIFF_TIMEOUT_S = 60
# One thread: a large diff needs several times its size in memory, and holds the GIL anyway.
_DIFF_THREAD = ThreadPoolExecutor(1)

# One file per routine, outside the working directory. Files older than a week are deleted.
_SAVE_DIFF_SCRIPT = """
set -e; umask 077
directory=${XDG_CACHE_HOME:-$HOME/.cache}/rota/diffs
mkdir -p "$directory"
find "$directory" -name '*.diff' -mtime +7 -exec rm -f {} + || true
cat > "$directory/$ROTA_ROUTINE.diff"
printf %s "$directory/$ROTA_ROUTINE.diff"
"""


class CheckFailedError(RotaError):
    """A check failed or timed out, so its output cannot be compared with the baseline."""


class DiffNotSavedError(RotaError):
    """The cage's cache directory is not writable."""


class CheckRunner:
    """Runs the checks of one session's routines."""

    def __init__(self, session: SessionState, progress: ProgressRepository) -> None:
        self._session, self._progress = session, progress

    async def run_checks(self, cage: Cage, routine: Routine) -> CheckOutput:
        """Run the checks sequentially within `routine.timeout_ms`, or raise CheckFailedError."""
        loop, redactor = asyncio.get_running_loop(), self._session.redactor
        deadline = loop.time() + routine.timeout_ms / 1000
        results, remaining_bytes = [], MAX_CHECK_OUTPUT_BYTES
        with api.start_span("checks", {"rota.checks": len(routine.checks)}):
            env = build_check_environment(routine) | build_trace_environment()
            for command in routine.checks:
                check = instrument_check(command)
                completed = await cage.run(
                    build_shell_argv(check.script),
                    timeout_s=deadline - loop.time(),
                    env=env,
                    max_stdout_bytes=max(remaining_bytes, MAX_STDOUT_BYTES),
                )
                remaining_bytes -= len(completed.stdout)
                # The command may contain a value that was registered as a secret after its save.
                redacted_command = redactor.redact_text(command)
                reported = check.apply_stage_reports(completed)
                if failure_reason := describe_check_failure(redacted_command, reported):
                    raise CheckFailedError(failure_reason)
                results.append((redacted_command, completed))
        return build_check_output(results)

    async def diff_against_baseline(self, series: ScheduledSeries, output: CheckOutput) -> str:
        """Return the untruncated diff, or "" if `output` matches the baseline of `series`."""
        name, baseline_digest = self._session.name, series.progress.baseline_digest
        if output.digest == baseline_digest:
            # A long baseline may have been stored truncated, or omitted at the size limit.
            is_long = len(output.text) > MAX_STDOUT_BYTES
            if is_long and self._progress.get_baseline(name, series.key) != output.text:
                self._progress.set_baseline(name, series.key, output.text)
            return ""
        # Digests also differ if the baseline was stored before a value in it was redacted.
        baseline = self._progress.get_baseline(name, series.key)
        return await _compute_diff(baseline if baseline_digest else None, output.text)

    async def try_checks(self, series: ScheduledSeries) -> live_pb2.TryChecksResponse:
        """Run the checks twice under the same rules as a run, without recording a run."""
        cage, routine = self._session.cage, series.routine
        if problem := self._find_trial_problem(series):
            return live_pb2.TryChecksResponse(problem=problem)
        try:
            first_output = await self.run_checks(cage, routine)
            await asyncio.sleep(TRIAL_INTERVAL_S)
            second_output = await self.run_checks(cage, routine)
        except RotaError as error:
            return live_pb2.TryChecksResponse(problem=str(error))
        diff = await _compute_diff(first_output.text, second_output.text)
        return live_pb2.TryChecksResponse(
            stable=not diff,
            changed=bool(await self.diff_against_baseline(series, first_output)),
            output=first_output.text[:MAX_DIFF_CHARS],
            diff=truncate_diff(diff),
        )

    def _find_trial_problem(self, series: ScheduledSeries) -> str:
        if problem := self._session.refusal or series.routine_state.newest.invalid:
            return problem
        if not series.routine.checks:
            return "it has no checks, so it acts whenever it is due"
        if not may_run_commands(series.routine_state, caged=self._session.cage.caged):
            return UNAPPROVED_REASON
        return ""


async def save_diff(cage: Cage, routine: Routine, diff: str) -> str:
    """Write `diff` to a file inside the cage, and return its path there."""
    completed = await cage.run(
        build_shell_argv(_SAVE_DIFF_SCRIPT),
        timeout_s=SAVE_DIFF_TIMEOUT_S,
        stdin=f"{diff}\n".encode(),
        env=build_check_environment(routine),
    )
    if completed.exit_code:
        raise DiffNotSavedError(f"saving the whole diff {describe_exit(completed)}")
    return to_single_line(completed.stdout.decode(errors="replace"), 1_000)


async def _compute_diff(before: str | None, after: str) -> str:
    if before == after:
        return ""
    if len(before or "") + len(after) > MAX_STDOUT_BYTES:
        # A diff of several megabytes takes seconds, and must not block the event loop.
        return await asyncio.get_running_loop().run_in_executor(
            _DIFF_THREAD, compute_diff, before, after
        )
    return compute_diff(before, after)
