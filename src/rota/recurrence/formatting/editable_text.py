"""Format a schedule as parser input, for edit forms."""

from contextlib import suppress

from rota.errors import BadInputError
from rota.recurrence.formatting.cron import format_cron
from rota.recurrence.formatting.description import describe_repetition
from rota.recurrence.parsing.parser import parse_phrase
from rota.recurrence.schedule import Schedule
from rota.recurrence.text_codec import to_ical_lines
from rota.recurrence.zones import format_iso, local_to_ms, to_naive_time


def format_editable_text(schedule: Schedule) -> str:
    """Return text that parses back to `schedule` in its zone: a phrase, cron or iCalendar lines."""
    zone = schedule.tz

    def format_instant(ms: int) -> str:
        naive = to_naive_time(ms, zone)
        if local_to_ms(naive, zone) != ms - ms % 1000:
            return format_iso(ms, zone)
        return naive.isoformat(" ", "seconds" if naive.second else "minutes")

    if not (schedule.repeats or schedule.skipped_ms):
        return format_instant(schedule.start_ms)
    if schedule.rules and not (schedule.added_ms or schedule.skipped_ms or schedule.is_stepped):
        start = to_naive_time(schedule.start_ms, zone)
        end_text = (
            f" until {format_instant(schedule.until_ms)}" if schedule.until_ms is not None else ""
        )
        end_text = end_text.removesuffix(" 23:59:59")
        if count := schedule.rules[0].limit:
            end_text += f", {count} times"
        for repetition in describe_repetition(schedule), format_cron(schedule.explicit_rules):
            for start_text in start.date().isoformat(), format_instant(schedule.start_ms):
                text = f"{repetition} starting {start_text}{end_text}"
                with suppress(BadInputError):
                    if parse_phrase(text, zone, schedule.start_ms) == schedule:
                        return text
    return " ".join(to_ical_lines(schedule))
