"""Matches imported jobs to the routines of earlier imports. No I/O.

A job with an id has a stable `source`. A job without one uses a fingerprint of its content, so
after a change it is matched by its unchanged fields.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from rota.formats.ical.extension_properties import UID_SUFFIX
from rota.formats.ical.importer import extract_exported_id
from rota.formats.import_collector import (
    STDIN_ORIGIN,
    CollectedJob,
    ImportCollector,
    is_fingerprint,
)
from rota.formats.schedulers.crontab import extract_command
from rota.model import Routine
from rota.model.import_state import ImportState
from rota.text import to_single_line


class ExistingRoutine(NamedTuple):
    id: str
    title: str
    source: str
    state: ImportState
    finished: bool


class JobMatches(NamedTuple):
    routine_ids: dict[str, str]  # job source -> id of the matching routine
    cancelled: list[ExistingRoutine]  # marked as cancelled in the file
    missing: list[ExistingRoutine]  # imported from this file earlier, but absent from it now


def match_jobs(
    jobs: Sequence[CollectedJob],
    existing: Sequence[ExistingRoutine],
    collector: ImportCollector,
    get_versions: Callable[[str], Iterable[Routine]],
) -> JobMatches:
    """Match one session's `jobs` and `existing` routines. `get_versions` takes a routine's id."""
    by_key = {key: routine for routine in existing for key in (routine.id, routine.source) if key}
    matched = {
        source: existing_routine
        for source in (job.routine.source for job in jobs)
        if (existing_routine := by_key.get(source) or by_key.get(extract_exported_id(source)))
    }
    # A file that shares a job with an earlier import counts as the same file, even if renamed.
    shared_origins = {routine.state.origin for routine in matched.values()} - {""}
    matched_ids = {routine.id for routine in matched.values()}
    unmatched = [
        routine for routine in existing if routine.id not in matched_ids and not routine.finished
    ]
    cancelled = [routine for routine in unmatched if _is_cancelled(routine, collector)]
    unmatched = [
        routine for routine in unmatched if routine.source and not _is_cancelled(routine, collector)
    ]

    new_jobs = [
        job
        for job in jobs
        if is_fingerprint(job.routine.source) and job.routine.source not in matched
    ]
    origins = {"", *shared_origins, *(job.origin for job in new_jobs)}
    candidates = [
        routine
        for routine in unmatched
        if new_jobs and is_fingerprint(routine.source) and routine.state.origin in origins
    ]
    for job, existing_routine in _pair_by_content(new_jobs, candidates, get_versions):
        # Unrelated events often share a title, so they must be known to come from one file.
        is_same_file = existing_routine.state.origin in {
            *shared_origins,
            *({job.origin} - {STDIN_ORIGIN}),
        }
        if (
            is_same_file
            or not existing_routine.source.startswith("ics:")
            or not existing_routine.state.origin
        ):
            matched[job.routine.source] = existing_routine
            matched_ids.add(existing_routine.id)

    systems = {_get_system(job.routine.source) for job in jobs}
    origins = shared_origins | ({job.origin for job in jobs} - {STDIN_ORIGIN})
    missing = [
        routine
        for routine in unmatched
        if routine.id not in matched_ids
        and routine.state.origin in origins
        and _get_system(routine.source) in systems
    ]
    return JobMatches(
        {source: routine.id for source, routine in matched.items()}, cancelled, missing
    )


def _is_cancelled(routine: ExistingRoutine, collector: ImportCollector) -> bool:
    # An overridden occurrence's source is its series's source, followed by its time.
    series = re.sub(r"/\d{8}T\d{6}Z$", "", routine.source)
    names = routine.source or f"ics:{routine.id}{UID_SUFFIX}", series
    return routine.source not in collector.jobs and not collector.complete_series.isdisjoint(names)


def _get_system(source: str) -> str:
    return source.partition(":")[0]


def _pair_by_content(
    jobs: Sequence[CollectedJob],
    candidates: Sequence[ExistingRoutine],
    get_versions: Callable[[str], Iterable[Routine]],
) -> list[tuple[CollectedJob, ExistingRoutine]]:
    """Pair a job with a routine if they share a key that is unique among the unpaired ones."""
    jobs_by_key: defaultdict[Hashable, set[int]] = defaultdict(set)
    candidates_by_key: defaultdict[Hashable, set[int]] = defaultdict(set)
    ranked_keys: list[tuple[int, Hashable]] = []
    for index, job in enumerate(jobs):
        for rank, key in _list_keys(job.routine):
            jobs_by_key[rank, key].add(index)
            ranked_keys.append((rank, key))
    for index, candidate in enumerate(candidates):
        # An edit in Rota may have replaced the file's values, so all versions are compared.
        for version in get_versions(candidate.id):
            for ranked_key in _list_keys(version):
                candidates_by_key[ranked_key].add(index)
    pairs: dict[int, int] = {}
    paired_candidates: set[int] = set()
    for ranked_key in sorted(dict.fromkeys(ranked_keys), key=lambda ranked: ranked[0]):
        job_indexes = [index for index in jobs_by_key[ranked_key] if index not in pairs]
        candidate_indexes = candidates_by_key[ranked_key] - paired_candidates
        if len(job_indexes) == len(candidate_indexes) == 1:
            paired_candidates |= candidate_indexes
            pairs[job_indexes[0]] = candidate_indexes.pop()
    return [(jobs[index], candidates[candidate_index]) for index, candidate_index in pairs.items()]


def _list_keys(routine: Routine) -> list[tuple[int, Hashable]]:
    """Return (rank, key) pairs that identify a job without an id. Rank 0 is the most specific."""
    system, schedule = _get_system(routine.source), routine.schedule
    times = (schedule.zone, *schedule.explicit_rules) if schedule.rules else schedule.start_ms
    keys: list[Hashable]
    if system == "crontab":
        command = extract_command(routine.run)
        program = _get_program(command)
        # Without a comment, the title is the command.
        title = "" if routine.title == to_single_line(command, 80) else routine.title
        keys = [command, title and (title, program), title and (title, times), (program, times)]
    else:
        action = routine.prompt + routine.run + routine.notify
        # The first key finds an unchanged job whose fingerprint another release computed.
        keys = [(routine.title, times, action), (routine.title, times), routine.title, action]
    return [(rank, (system, key)) for rank, key in enumerate(keys) if key]


def _get_program(command: str) -> tuple[str, ...]:
    """Return the first token of `command` and its first path, such as an interpreter's script."""
    tokens = command.partition(">")[0].split()
    paths = [token for token in tokens if "/" in token or "." in token.strip(".\"'")]
    return (*tokens[:1], *paths[:1])
