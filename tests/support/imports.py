"""Parses files as `rota import` does, without the services."""

import json
from pathlib import Path, PurePath

from rota.formats.detection import ImportFile, read_file
from rota.formats.import_collector import ImportCollector
from tests.support.times import NOW, PRAGUE, parse_ms

SAMPLES = Path(__file__).with_name("samples")


def import_content(content, path=None, *, state_data=b"", zone=PRAGUE, **options):
    """Import `content` (a path, bytes, text or a JSON value) and return the collector."""
    if isinstance(content, Path):
        content, path = content.read_bytes(), path or content
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    collector = ImportCollector(zone=zone, now_ms=parse_ms(NOW), **options)
    read_file(
        ImportFile(content, path and PurePath(path), state_data),
        collector,
        home=PurePath("/home/me"),
    )
    return collector


def get_routines_by_title(collector):
    """Assert that `collector` has no errors, and return its routines by title."""
    assert collector.errors == []
    return {job.routine.title: job.routine for job in collector.jobs.values()}


def get_single_routine(collector):
    (routine,) = get_routines_by_title(collector).values()
    return routine


def list_suggested_commands(collector):
    return [command for step_commands in collector.next_steps.values() for command in step_commands]


def build_icalendar(*events, header=""):
    body = "".join(f"BEGIN:VEVENT\n{event}\nEND:VEVENT\n" for event in events)
    return f"BEGIN:VCALENDAR\n{header}\n{body}END:VCALENDAR\n"
