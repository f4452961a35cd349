"""Formats the brief as plain text. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from rota.model import Notice, Outcome
from rota.recurrence import to_local_time
from rota.text import format_count, format_usd, shorten_id, to_single_line
from rota.v1.owner_pb2 import Brief
from rota.v1.run_pb2 import RunDetail, Spend
from rota.v1.schedule_pb2 import AgendaItem

# The text is sent as a notification; the other fields of `Brief` are not truncated by this.
MAX_LINES_PER_SECTION = 15


def format_brief(
    brief: Brief, open_requests: Sequence[Notice], *, unread_count: int, notes: Sequence[str]
) -> str:
    """Format `brief`. `unread_count` counts other inbox items; `notes` identify stale data."""
    day, zone = date.fromisoformat(brief.day), brief.agenda.zone
    enabled_items = [item for item in brief.agenda.items if item.enabled]
    events = [_format_agenda_item(item, zone) for item in enabled_items if not item.action]
    routines = [_format_agenda_item(item, zone) for item in enabled_items if item.action]
    request_lines = [
        f"{notice.title} (`rota approve {shorten_id(notice.id)}`)" for notice in open_requests
    ]
    sections = [
        f"{day:%A} {day.day} {day:%B %Y} ({zone})",
        _format_section("Needs a decision", request_lines),
        _format_section("Events", events) or "No events today.",
        _format_section("Routines", routines) or "No routines are due today.",
        _format_section("What ran", _format_runs(brief.runs, zone)),
        _format_spend(brief.spend),
        f"`rota inbox` has {format_count(unread_count, 'other notice')}." if unread_count else "",
        *notes,
    ]
    return "\n\n".join(filter(None, sections))


def _format_section(heading: str, lines: Sequence[str]) -> str:
    bullets = [f"- {to_single_line(line)}" for line in lines[:MAX_LINES_PER_SECTION]]
    if len(lines) > len(bullets):
        bullets.append(f"- and {len(lines) - len(bullets):,} more")
    return "\n".join([heading, *bullets]) if lines else ""


def _format_clock_time(at_ms: int, zone: str) -> str:
    return f"{to_local_time(at_ms, zone):%H:%M}"


def _format_agenda_item(item: AgendaItem, zone: str) -> str:
    when = "All day" if item.all_day else _format_clock_time(item.start_ms, zone)
    if item.end_ms > item.start_ms and not item.all_day:
        when += f"-{_format_clock_time(item.end_ms, zone)}"
    details = [f"{item.count:,} times" * (item.count > 1), item.location, item.session]
    return f"{when} {to_single_line(item.title, 80)} ({', '.join(filter(None, details))})"


def _format_runs(details: Iterable[RunDetail], zone: str) -> list[str]:
    """Return one line per routine and outcome, with the newest result. Failures are first."""
    details_by_key: defaultdict[tuple[str, str, str], list[RunDetail]] = defaultdict(list)
    for detail in details:
        details_by_key[detail.session, detail.run.routine, detail.run.outcome].append(detail)
    successful_outcomes = (Outcome.OK, Outcome.SKIPPED)
    groups = sorted(
        details_by_key.values(), key=lambda group: group[0].run.outcome in successful_outcomes
    )
    return [_format_run_group(group, zone) for group in groups]


def _format_run_group(details: Sequence[RunDetail], zone: str) -> str:
    newest, wakes = details[-1].run, [detail.run for detail in details if detail.run.woke]
    title = to_single_line(details[-1].title, 80)
    line = f"{_format_clock_time(newest.due_ms, zone)} {title}: {newest.outcome}"
    if len(details) > 1:
        line += f" {len(details):,} times"
    if wakes and newest.outcome == Outcome.RUNNING:
        line += f", cost limit {format_usd(sum(run.cost_usd for run in wakes))}"
    elif wakes:
        is_cost_known = all(run.HasField("cost_usd") for run in wakes)
        line += (
            f", {format_usd(sum(run.cost_usd for run in wakes))}"
            if is_cost_known
            else ", cost unknown"
        )
    return ". ".join(filter(None, [line, newest.result or newest.reason]))


def _format_spend(spend: Spend) -> str:
    if not (spend.runs or spend.wakes):
        return "Nothing has run yet today."
    text = f"So far {format_count(spend.runs, 'run')} and {format_count(spend.wakes, 'wake')}"
    if spend.wakes > spend.unknown_cost_wakes:
        text += f", for {format_usd(spend.cost_usd)} by the agents' own estimate"
    if spend.reserved_usd:
        text += f"; running wakes have a cost limit of {format_usd(spend.reserved_usd)}"
    if spend.unknown_cost_wakes:
        text += f"; the cost of {format_count(spend.unknown_cost_wakes, 'wake')} is unknown"
    return f"{text}. Checks saved {format_count(spend.wakes_saved, 'wake')}."
