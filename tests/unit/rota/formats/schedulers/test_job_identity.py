"""Tests user detection and the matching of jobs to previously imported routines."""

import pytest

from rota.formats.matching import ExistingRoutine, match_jobs
from rota.model.import_state import ImportState
from tests.support.imports import get_single_routine, import_content


@pytest.mark.parametrize(
    ("text", "expected"),
    [("postgres pg_dump shop", "pg_dump shop"), ("root:wheel /opt/tidy", "/opt/tidy")],
)
def test_account_is_removed_from_command(text, expected):
    assert get_single_routine(import_content(f"0 1 * * * {text}")).run == expected


def test_unchanged_jobs_match_routines_with_other_fingerprints():
    collector = import_content(
        [
            {"name": "Digest", "schedule": schedule, "payload": {"message": message}}
            for schedule in ("0 9 1,15 * 1", "0 17 1,15 * 1")
            for message in ("Mail.", "News.")
        ]
    )
    jobs = list(collector.jobs.values())
    versions = {str(index): [job.routine] for index, job in enumerate(jobs)}
    existing = [
        ExistingRoutine(
            routine_id, "Digest", f"openclaw:#{routine_id}", ImportState.parse(""), False
        )
        for routine_id in versions
    ]
    matches = match_jobs(jobs, existing, collector, versions.get)
    assert [matches.routine_ids.get(job.routine.source) for job in jobs] == list(versions)
