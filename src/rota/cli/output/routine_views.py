"""Text formatting of routines, runs and write results, shared by several commands."""

from collections.abc import Callable, Iterable, Sequence

from rota.cli.output import terminal
from rota.cli.output.terminal import StyledText, TextStyle, format_local_time
from rota.client import serializers
from rota.session_name import SessionName
from rota.text import format_duration, format_usd, quote_text, shorten_id
from rota.v1.routine_pb2 import Difference
from rota.v1.run_pb2 import Run, RunDetail
from rota.v1.schedule_pb2 import Applied, ApplyResponse, Listing

_STATE_STYLES: dict[str, TextStyle] = {
    **dict.fromkeys(("ok", "active", "recovered", "back"), "good"),
    **dict.fromkeys(("unchanged", "finished", "removed", "disabled"), "faint"),
    **dict.fromkeys(("failed", "interrupted", "failing", "overdue", "invalid"), "bad"),
}
_DIFF_STYLES: dict[str, TextStyle] = {"+": "good", "-": "bad", "@": "faint"}


def style_state(state: str) -> StyledText:
    """Style an outcome or state name. Names absent from `_STATE_STYLES` get the warning style."""
    return StyledText(state, _STATE_STYLES.get(state, "warn"))


def build_session_formatter(full_names: Iterable[str]) -> Callable[[str], str]:
    """Return a session name formatter that omits the machine if all `full_names` share one."""
    machines = {SessionName.parse(name).machine for name in full_names if name}
    return lambda name: name if len(machines) > 1 else SessionName.parse(name).name


def format_next_times(listing: Listing, count: int) -> str:
    times = listing.next[:count]
    show_seconds = any(not time[16:].startswith(":00") for time in times)
    return ", ".join(
        terminal.format_in_both_zones(time, listing.zone, show_seconds=show_seconds)
        for time in times
    )


def format_rule(listing: Listing) -> str:
    return listing.when if listing.zone in listing.when else f"{listing.when} ({listing.zone})"


def format_run_cost(run: Run) -> str:
    if run.woke and run.outcome == "running":
        return f"limit {format_usd(run.cost_usd)}"
    return format_usd(run.cost_usd if run.HasField("cost_usd") else None) if run.woke else ""


def print_differences(changes: Sequence[Difference], *, indent: str = "  ") -> None:
    """Print each changed field untruncated, because the owner approves based on this output."""
    width = max((len(change.field) for change in changes), default=0)
    for change in changes:
        label = change.field
        for sign, value in ("-", change.before), ("+", change.after):
            if value:
                terminal.print_block(
                    value,
                    first_prefix=StyledText(f"{indent}{label.ljust(width)}  {sign} ", "faint"),
                    continuation_prefix=StyledText(f"{indent}{' ' * width}  {sign} ", "faint"),
                    style=_DIFF_STYLES[sign],
                )
                label = ""


def print_proposal(response: ApplyResponse) -> None:
    for result in response.results:
        title = result.listing.standing.newest.routine.title
        terminal.print_line(
            StyledText(quote_text(title), "strong"), f" in {result.listing.session}"
        )
        print_differences(result.differences)
        if serializers.get_state_name(result.listing) == "active":
            fields = {"Next": format_next_times(result.listing, 5), "Cost": result.listing.cost}
            terminal.print_fields(fields.items(), indent="  ")
        terminal.print_advice(result.advice)
    terminal.print_advice(response.advice)


def print_write_result(
    response: ApplyResponse, verb: str, *, with_differences: bool = True
) -> None:
    if response.request:
        print_proposal(response)
        terminal.print_line(StyledText("This needs approval. ", "warn"), response.request_reason)
        return
    for result in response.results:
        _print_applied_change(result, verb, with_differences)
    if not response.results:
        terminal.print_line(StyledText("Done.", "good"))
    terminal.print_advice(response.advice)


def _print_applied_change(result: Applied, verb: str, with_differences: bool) -> None:
    listing = result.listing
    routine = listing.standing.newest.routine
    name = f"{quote_text(routine.title)} ({shorten_id(routine.id)}) in {listing.session}"
    if not result.undo:
        verb = "Approved the commands of" if result.approves_commands else ""
    terminal.print_line(StyledText(verb, "good") if verb else "No change to", f" {name}.")
    visible_differences = result.differences if with_differences and not routine.removed else []
    print_differences(visible_differences)
    state = serializers.get_state_name(listing)
    fields = {
        "When": ""
        if any(difference.field == "when" for difference in visible_differences)
        else format_rule(listing),
        "Next": format_next_times(listing, 3) if state == "active" else f"none: it is {state}",
        "Cost": listing.cost if state == "active" else "",
    }
    undo_field = {"Undo": f"rota undo {shorten_id(result.undo)}"} if result.undo else {}
    terminal.print_fields(
        (undo_field if routine.removed else fields | undo_field).items(), indent="  "
    )
    terminal.print_advice(result.advice)


def print_run_detail(detail: RunDetail) -> None:
    run = detail.run
    duration_ms = run.ended_ms - run.started_ms if run.started_ms and run.ended_ms else 0
    terminal.print_line(
        StyledText(quote_text(detail.title), "strong"), ": ", style_state(run.outcome)
    )
    cost_label = "cost" if run.outcome == "running" else "estimated cost"
    fields = {
        "Reason": run.reason,
        "Run": shorten_id(run.id),
        "Due": format_local_time(run.due_ms, show_seconds=True)
        + (" (started late)" if run.late else ""),
        "Took": format_duration(duration_ms) if duration_ms >= 1000 else "",
        "Model": f"woken; {cost_label} {format_run_cost(run)}" if run.woke else "not woken",
        "Delivery": detail.delivery,
        "Trace": detail.trace_id,
    }
    terminal.print_fields(fields.items(), indent="  ")
    if detail.diff:
        terminal.print_line(StyledText("What the checks saw", "strong"))
        print_diff(detail.diff)
    if reply := detail.reply or run.result:
        terminal.print_line(StyledText("Reply" if run.woke else "Result", "strong"))
        terminal.print_block(reply.rstrip())


def print_diff(text: str) -> None:
    for line in text.rstrip().split("\n"):
        terminal.print_block(line, style=_DIFF_STYLES.get(line[:1], ""))
