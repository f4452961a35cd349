"""`rota when`: preview a schedule without saving a routine."""

import click

from rota.cli.options import json_option, session_option
from rota.cli.output import terminal
from rota.client.environment import get_session_socket
from rota.client.sockets import is_listening
from rota.host import clock
from rota.host.paths import Home
from rota.recurrence import format_iso, to_local_time
from rota.recurrence.formatting.advice import list_advice
from rota.recurrence.formatting.description import describe_schedule
from rota.recurrence.parsing.parser import parse_schedule, parse_time

# A year of hourly runs.
_MAX_OCCURRENCES = 10_000


@click.command("when")
@click.argument("tokens", metavar="WHEN", nargs=-1, required=True)
@click.option("--tz", "zone", metavar="ZONE", help="An IANA zone. [default: the session's]")
@click.option("--after", metavar="TIME", help="Evaluate it as if it were saved at this time.")
@click.option(
    "-n", "count", type=click.IntRange(1, _MAX_OCCURRENCES), default=5, help="Times to show."
)
@session_option
@json_option
def preview_schedule(
    tokens: tuple[str, ...],
    zone: str | None,
    after: str | None,
    count: int,
    session: str,
    as_json: bool,
) -> None:
    """Show a schedule's description and its next times. Rota need not be running.

    It uses the zone that `rota add` would, or this machine's if no session is available.

    \b
    rota when weekdays at 9
    rota when "0 11 8-14 * 4" --tz Europe/Prague -n 12
    rota when "daily 02:20" --after 2027-03-27
    """
    zone = _get_default_zone(session) if zone is None else zone
    now_ms = clock.get_now_ms()
    if after is not None:
        now_ms = parse_time(after, zone=zone, now_ms=now_ms, field="after")
    schedule = parse_schedule(" ".join(tokens), zone=zone, now_ms=now_ms)
    upcoming_ms = schedule.list_next_occurrences(now_ms, count)
    if as_json:
        terminal.print_json(
            {
                "when": describe_schedule(schedule, now_ms),
                "zone": schedule.zone,
                "next": [format_iso(due_ms, schedule.zone) for due_ms in upcoming_ms],
                "most_per_day": schedule.get_max_per_day(now_ms),
                "advice": list_advice(schedule),
            }
        )
        return
    terminal.print_line(
        terminal.StyledText(describe_schedule(schedule, now_ms), "strong"), f" ({schedule.zone})"
    )
    for due_ms in upcoming_ms:
        instant = to_local_time(due_ms, schedule.zone)
        local_suffix = (
            ""
            if terminal.is_local_offset(instant)
            else f"  ({terminal.format_local_time(due_ms)} here)"
        )
        terminal.print_line(f"  {instant:%a}  {instant.isoformat(' ')}{local_suffix}")
    terminal.print_advice(list_advice(schedule))


def _get_default_zone(session: str) -> str:
    """Return the zone of the session that `rota add` would choose, or else this machine's."""
    if not (
        session
        or is_listening(get_session_socket() or Home.from_environment().get_sync_socket("owner"))
    ):
        return clock.get_local_zone()
    from rota.client import sessions

    return sessions.get_default_zone(session)
