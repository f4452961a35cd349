"""Parses the input files into jobs, and saves those in one atomic `Apply` call."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rota.client import connection
from rota.client.environment import is_in_session
from rota.client.imports.changes import find_earlier_zone, plan_changes
from rota.client.imports.inputs import InputFile, prefix_errors
from rota.client.imports.results import ImportResult, build_offline_preview, build_result
from rota.client.imports.routing import SessionRouter
from rota.errors import BadInputError
from rota.formats.detection import read_file
from rota.formats.ical.zones import find_zone_by_tzid
from rota.formats.import_collector import ImportCollector
from rota.host import clock
from rota.recurrence import get_zone
from rota.text import format_count, format_excerpt
from rota.v1.schedule_pb2 import ApplyRequest

_MAX_ERRORS_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The options of `rota import`. `confirmed` is --yes, and `zone` is --tz."""

    zone: str | None
    encoding: str
    user_column: bool | None
    skip_bad: bool
    confirmed: bool
    dry_run: bool
    prefer: str


def collect_jobs(
    inputs: Sequence[InputFile],
    router: SessionRouter,
    options: ImportOptions,
    on_progress: Callable[[int, int], None],
) -> ImportCollector:
    """Parse `inputs`. Raises `BadInputError` for an invalid job, unless `options.skip_bad`."""

    def parse_inputs(zone: str | None) -> ImportCollector:
        collector = ImportCollector(
            zone=router.default_zone
            if zone is None
            else (find_zone_by_tzid(zone) or get_zone(zone)).key,
            now_ms=clock.get_now_ms(),
            is_zone_explicit=zone is not None,
            trusted=options.confirmed and not is_in_session(),
            user_column=options.user_column,
            is_installed=cache(lambda program: shutil.which(program) is not None),
            on_progress=on_progress,
        )
        for name, origin, file in inputs:
            collector.origin = origin
            with prefix_errors(name):
                read_file(file, collector, home=Path.home(), encoding=options.encoding)
        return collector

    collector = parse_inputs(options.zone)
    if options.zone is None and (earlier_zone := find_earlier_zone(collector, router)):
        collector = parse_inputs(earlier_zone)
        collector.add_next_step(
            f"Times without a zone were read in {earlier_zone}, the last import's --tz."
        )
    if collector.errors and not options.skip_bad:
        raise _build_unreadable_jobs_error(collector)
    agents = {job.agent for job in collector.jobs.values()}
    for agent in sorted(router.session_by_agent.keys() - agents):
        collector.add_next_step(
            f"No job is of the agent {format_excerpt(agent)}, so its --map did nothing."
        )
    return collector


def save_jobs(
    collector: ImportCollector, router: SessionRouter, options: ImportOptions
) -> ImportResult:
    """Write the jobs in `collector` to the sessions that `router` selects."""
    jobs = list(collector.jobs.values())
    jobs_by_session = router.group_jobs(jobs)
    unrouted_jobs = jobs_by_session.get("")
    if options.dry_run and (unrouted_jobs or not router.sessions):
        return build_offline_preview(jobs, collector.now_ms)
    if router.sessions and unrouted_jobs:
        raise router.build_ambiguity_error(unrouted_jobs)
    if collector.complete_series and not jobs:  # The files only cancel events.
        jobs_by_session = {session.full_name: [] for session in router.list_default_sessions()}
    planned_changes = [
        planned_change
        for session, session_jobs in jobs_by_session.items()
        for planned_change in plan_changes(session, session_jobs, collector, options.prefer)
    ]
    if not planned_changes:
        return ImportResult(options.dry_run)
    changes, planned_jobs = zip(*planned_changes, strict=True)
    request = ApplyRequest(
        changes=changes, confirmed=options.confirmed, dry_run=options.dry_run, imported=True
    )
    response = connection.get_schedule_stub().Apply(request)
    return build_result(planned_jobs, response, now_ms=collector.now_ms, dry_run=options.dry_run)


def _build_unreadable_jobs_error(collector: ImportCollector) -> BadInputError:
    listed_errors, omitted_errors = (
        collector.errors[:_MAX_ERRORS_SHOWN],
        collector.errors[_MAX_ERRORS_SHOWN:],
    )
    lines = [
        f"Nothing was imported, since {format_count(len(collector.errors), 'job')} cannot be read:",
        *(f"  {message}" for message in listed_errors),
        *([f"  and {len(omitted_errors):,} more."] if omitted_errors else []),
    ]
    if collector.jobs:
        lines.append(f"To import the other {len(collector.jobs):,} anyway, give --skip-bad.")
    return BadInputError("\n".join(lines))
