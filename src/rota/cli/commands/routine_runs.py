"""`rota run`, `rota try` and `rota tick`."""

import sys

import click

from rota.cli.options import json_option, session_option
from rota.cli.output import routine_views, terminal
from rota.cli.output.terminal import StyledText
from rota.client import connection, serializers
from rota.client.json_values import message_to_dict
from rota.errors import RefusedError
from rota.supervisor.background import ensure_services_for_tick
from rota.v1.live_pb2 import TickRequest, TryChecksResponse
from rota.v1.owner_pb2 import RunNowRequest
from rota.v1.run_pb2 import RunDetail
from rota.v1.schedule_pb2 import RoutineName

_FAILURE_OUTCOMES = ("failed", "interrupted")
_NOT_STARTED_OUTCOMES = ("skipped", "deferred")


@click.command("run")
@click.argument("routine")
@session_option
@click.option("--force", is_flag=True, help="Even with unchanged checks, or on a quota hold.")
@click.option("--no-wait", is_flag=True, help="Request the run, and do not wait for it.")
@json_option
def run_routine(routine: str, session: str, force: bool, no_wait: bool, as_json: bool) -> None:
    """Run a routine now, and show its outcome. Daily caps still apply.

    Exits with 1 if the run failed or was not allowed to start.
    """
    name = RoutineName(session=session, routine=routine)
    response = connection.get_owner_stub().RunNow(
        RunNowRequest(routine=name, force=force, wait=not no_wait)
    )
    has_ended = response.HasField("run")
    if as_json:
        result = serializers.serialize_run(response.run) if has_ended else {"outcome": None}
        terminal.print_json({**result, "advice": list(response.advice)})
    else:
        if has_ended:
            routine_views.print_run_detail(response.run)
        else:
            terminal.print_line("The run was requested. `rota runs` will show its outcome.")
        terminal.print_advice(response.advice)
        if response.run.run.outcome == "unchanged":
            terminal.print_line("--force acts even so.")
    sys.exit(response.run.run.outcome in (*_FAILURE_OUTCOMES, *_NOT_STARTED_OUTCOMES))


@click.command("try")
@click.argument("routine")
@session_option
@json_option
def try_checks(routine: str, session: str, as_json: bool) -> None:
    """Run a routine's checks twice, and report whether their output is stable. Wakes no agent.

    Exits with 1 if a check failed or may not run.
    """
    check_result = connection.get_owner_stub().TryChecks(
        RoutineName(session=session, routine=routine)
    )
    if as_json:
        terminal.print_json(check_result)
    elif not check_result.problem:
        _print_check_result(check_result)
    if check_result.problem:
        raise RefusedError(check_result.problem)


def _print_check_result(check_result: TryChecksResponse) -> None:
    terminal.print_block(check_result.output.rstrip() or "(no output)")
    if check_result.stable:
        prediction = (
            "will act, as it is new"
            if check_result.changed
            else "will do nothing unless it changes"
        )
        terminal.print_line(
            StyledText("Stable: ", "good"), f"the same output twice. The next run {prediction}."
        )
        return
    terminal.print_line(
        StyledText("Not stable: ", "bad"), "the second pass differed, so every run would act."
    )
    routine_views.print_diff(check_result.diff)
    terminal.print_line("Leave times and counters out of the output, and sort what has no order.")


@click.command("tick")
@json_option
def run_tick(as_json: bool) -> None:
    """Make one scheduling pass over this machine's routines, and show each outcome.

    Without `rota up` it starts the services for that pass, so cron can drive Rota. Exits with 0
    even if a routine failed.
    """
    with ensure_services_for_tick(connection.get_home()):
        records = connection.get_owner_stub().RunTick(TickRequest()).routines
    if as_json:
        routines = [
            {
                **message_to_dict(record),
                "run": serializers.serialize_run(
                    RunDetail(run=record.run, session=record.session, title=record.title)
                )
                if record.HasField("run")
                else None,
            }
            for record in records
        ]
        error_count = sum(record.outcome in _FAILURE_OUTCOMES for record in records)
        terminal.print_json({"routines": routines, "errors": error_count})
    elif records:
        format_session = routine_views.build_session_formatter(record.session for record in records)
        terminal.print_table(
            ["session", "routine", "outcome", "reason"],
            (
                [
                    format_session(record.session),
                    record.title,
                    routine_views.style_state(record.outcome),
                    record.reason,
                ]
                for record in records
            ),
            truncatable=["routine", "reason"],
        )
    else:
        terminal.print_line("No routines.")
