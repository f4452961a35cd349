"""Exports routines to iCalendar text, without the services."""

from rota.formats.ical.exporter import ExportedRoutine, write_calendar
from tests.support.times import NOW, parse_ms


def export_routines(*routines, **options):
    return write_calendar(
        map(ExportedRoutine, routines), name="work", now_ms=parse_ms(NOW), **options
    )
