"""`rota demo`: a scripted demonstration that runs the real services."""

import io
import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import click

from rota.cli.main import root_group
from rota.cli.output import routine_views, terminal
from rota.cli.output.terminal import StyledText
from rota.client import connection, sessions
from rota.errors import RefusedError, RotaError
from rota.supervisor.background import run_temporary_services
from rota.text import format_count
from rota.v1.admin_pb2 import SessionSetup
from rota.v1.owner_pb2 import SetPolicyRequest
from rota.v1.run_pb2 import Run
from rota.v1.schedule_pb2 import ListRunsRequest

SESSION_NAME = "shop"
ROUTINE_TITLE = "Issue triage"
CHECK_COMMAND = "cat issues.txt"
ISSUES = "#1 The logo is blurry\n#2 Add a dark mode\n"
NEW_ISSUE = "#3 Checkout charges twice"
AGENT_SCRIPT = f"""\
# A mock of the model. It reads a prompt and prints a reply.
prompt=$(cat)
if [ ! -e scheduled ]; then
    rota add '{ROUTINE_TITLE}' --when 'daily at 08:00' --check '{CHECK_COMMAND}' \\
        --prompt 'Tell me which new issues are urgent.' > scheduled || exit
    echo '[scripted agent] Done: I added "{ROUTINE_TITLE}", daily at 08:00.'
elif new=$(echo "$prompt" | grep -o '+#3.*'); then
    echo "[scripted agent] Urgent: ${{new#+}}. Look at it first."
else
    echo '[scripted agent] Two open issues, neither urgent.'
fi
"""
UNCHANGED_RUN_COUNT = 3
_STEP_DELAY_S = 0.8
_RUNS_TIMEOUT_S = 40.0


@click.command("demo")
def run_demo() -> None:
    """Show an agent that schedules a routine and is woken only when its check output changes.

    It runs the real services in a temporary directory, which it deletes, and needs no credentials.
    The agent is a short script, not a model.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="rota-demo-") as scratch_directory:
        directory = Path(scratch_directory, SESSION_NAME).resolve()
        directory.mkdir()
        (directory / "issues.txt").write_text(ISSUES)
        (directory / "agent.sh").write_text(AGENT_SCRIPT)
        for variable in [name for name in os.environ if name.startswith("ROTA_")]:
            del os.environ[variable]
        os.environ.update(ROTA_HOME=str(Path(scratch_directory, "home")), ROTA_MACHINE="demo")
        _print_step(
            "Rota starts in a scratch home", "The services are real. The agent is scripted."
        )
        with run_temporary_services({}):
            _show_scheduling(has_cage=_add_session(directory))
            _show_change_detection(directory)
    terminal.print_line()
    terminal.print_line("The scratch home is gone. For a real one: `rota up`, then `rota init`.")


def _show_scheduling(*, has_cage: bool) -> None:
    _print_step("You ask in conversation, and the agent schedules it")
    _run_command(
        "say", SESSION_NAME, "Go through the issues every morning, and tell me what is urgent."
    )
    _run_command("list")

    _print_step("You are told of every change that you did not make")
    _run_command("inbox")

    _print_step("The calendar is yours too", "Tomorrow is far off, so you make it every second.")
    if not has_cage:
        terminal.print_block(
            "With no cage, you also approve the scripted check, as the owner.", style="warn"
        )
    _run_command(
        "edit",
        ROUTINE_TITLE,
        "--when",
        "every 1s",
        *([] if has_cage else ["--check", CHECK_COMMAND]),
        max_lines=3,
    )


def _show_change_detection(directory: Path) -> None:
    _print_step("The check runs first, and finds nothing new", pause=False)
    runs, earlier_runs = _iterate_finished_runs(), list[Run]()
    while sum(run.outcome == "unchanged" for run in earlier_runs) < UNCHANGED_RUN_COUNT:
        earlier_runs.append(_print_run(next(runs), wake_reason="the first look counts as a change"))

    _print_step("Something changes", pause=False)
    with (directory / "issues.txt").open("a") as issues:
        print(NEW_ISSUE, file=issues)
    terminal.print_line(
        StyledText("  $ ", "faint"), StyledText(f"echo '{NEW_ISSUE}' >> issues.txt", "strong")
    )
    while not (run := _print_run(next(runs), wake_reason="the check saw a change")).woke:
        earlier_runs.append(run)

    _print_step("The agent was woken with the diff", pause=False)
    detail = connection.get_schedule_stub().ListRuns(ListRunsRequest(run=run.id)).runs[-1]
    routine_views.print_diff(detail.diff)
    terminal.print_block(detail.reply, style="strong")
    _print_totals([*earlier_runs, run])


def _print_totals(runs: list[Run]) -> None:
    wake_count = sum(run.woke for run in runs)
    unchanged_count = len(runs) - wake_count
    terminal.print_line()
    terminal.print_line(
        StyledText(
            f"{format_count(len(runs), 'run')}, {format_count(wake_count, 'wake')}. ",
            "good",
        ),
        f"The other {unchanged_count} would have cost nothing, even with a real model.",
    )


def _add_session(directory: Path) -> bool:
    """Create the demo session in `directory`, and return whether it has a cage."""
    setup = SessionSetup(
        name=SESSION_NAME,
        folder=str(directory),
        agent="command",
        agent_command="sh agent.sh",
        cage="bwrap",
    )
    try:
        sessions.create_session(setup, SetPolicyRequest())
    except RefusedError as error:
        terminal.print_block(
            f"No cage is available here, so the demo runs without.\n{error}", style="warn"
        )
        setup.cage = "none"
        sessions.create_session(setup, SetPolicyRequest())
        return False
    terminal.print_block(
        f'The session "{SESSION_NAME}" is in a bubblewrap cage, with a list of issues.'
    )
    return True


def _print_step(heading: str, text: str = "", *, pause: bool = True) -> None:
    if pause and sys.stdout.isatty():
        time.sleep(_STEP_DELAY_S)
    terminal.print_line()
    terminal.print_line(StyledText("● ", "good"), StyledText(heading, "strong"))
    if text:
        terminal.print_block(text)


def _run_command(*arguments: str, max_lines: int | None = None) -> None:
    """Print `rota ARGUMENTS`, run it in this process, and print up to `max_lines` of its output."""
    terminal.print_line(
        StyledText("  $ ", "faint"), StyledText(f"rota {shlex.join(arguments)}", "strong")
    )
    with redirect_stdout(io.StringIO()) as output:
        root_group.main(arguments, prog_name="rota", standalone_mode=False)
    terminal.print_block("\n".join(output.getvalue().splitlines()[:max_lines]))


def _iterate_finished_runs() -> Iterator[Run]:
    seen_ids, deadline_s = set(), time.monotonic() + _RUNS_TIMEOUT_S
    while time.monotonic() < deadline_s:
        for run in (
            detail.run for detail in connection.get_schedule_stub().ListRuns(ListRunsRequest()).runs
        ):
            # On a slow machine a run can exceed the 1 s interval, which skips an occurrence.
            if run.id not in seen_ids and run.outcome not in ("running", "skipped"):
                seen_ids.add(run.id)
                yield run
        time.sleep(0.05)
    raise RotaError(
        f"The demo's routine did not run within {_RUNS_TIMEOUT_S:.0f} s. The machine may be busy."
    )


def _print_run(run: Run, *, wake_reason: str) -> Run:
    if run.outcome not in ("ok", "unchanged"):
        raise RotaError(f"The demo's routine ended as {run.outcome}: {run.reason}")
    time_cell = StyledText(
        f"  {terminal.format_local_time(run.due_ms, show_seconds=True)[-8:]}  ", "faint"
    )
    if run.woke:
        terminal.print_line(time_cell, StyledText("woken      ", "warn"), wake_reason)
    else:
        terminal.print_line(
            time_cell, StyledText("unchanged  ", "good"), StyledText("the agent sleeps on", "faint")
        )
    return run
