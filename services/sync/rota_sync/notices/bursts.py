"""Groups a session's changes into bursts, each of which becomes one notice. No I/O."""

from collections.abc import Container, Iterable

from rota.calendar.entries.ids import get_written_ms
from rota.scala import Entry
from rota.units import MINUTE_MS

# Longer than the gaps within one agent turn or one conversation about the schedule.
BURST_GAP_MS = 15 * MINUTE_MS


def group_into_bursts(
    entries: Iterable[Entry], dismissed: Container[str] = ()
) -> list[list[Entry]]:
    """Group `entries`, in log order. A gap over BURST_GAP_MS or an owner write ends a burst."""
    groups: list[list[Entry]] = []
    previous_ms = 0
    for entry in entries:
        timestamp_ms, previous = get_written_ms(entry), groups[-1][-1] if groups else None
        # Only the owner's entries advance `wall`.
        if (
            previous is None
            or entry.wall != previous.wall
            or abs(timestamp_ms - previous_ms) > BURST_GAP_MS
            or (entry.id in dismissed) != (previous.id in dismissed)
        ):
            groups.append([])
        groups[-1].append(entry)
        previous_ms = timestamp_ms
    return groups
