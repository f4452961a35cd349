"""Commands of imported jobs, run in a real shell."""

import subprocess

import pytest

from tests.support.imports import (
    SAMPLES,
    get_routines_by_title,
    get_single_routine,
    import_content,
)
from tests.support.times import format_next_iso


@pytest.mark.parametrize(
    ("command", "expected"),
    [("cat%a%b", "a\nb\n"), (r"cat%5\%%", "5%\n"), ("cat%", ""), (r"cat # \\%a", "a\n")],
)
def test_percent_signs_become_standard_input(command, expected):
    run = get_single_routine(import_content(f"@daily {command}")).run
    result = subprocess.run(["sh", "-c", run], input="", capture_output=True, text=True)
    assert result.stdout == expected


def test_crontab_sample_is_imported():
    collector = import_content(SAMPLES / "crontab.txt")
    backup_job, uppercase_job = get_routines_by_title(collector).values()
    assert (backup_job.title, backup_job.run) == ("Záloha", "tar czf /backup/$(date +%F).tgz notes")
    assert format_next_iso(backup_job.schedule, count=1) == ["2027-01-04T02:30:00+01:00"]
    assert format_next_iso(uppercase_job.schedule, "2027-01-03 12:00", 1) == [
        "2027-01-04T00:00:00+09:00"
    ]
    result = subprocess.run(
        ["sh", "-c", uppercase_job.run + '; echo "$GREETING"'], capture_output=True
    )
    assert result.stdout == b"ONE\nTWO\ngood morning\n"
    assert "hunter2" not in repr(collector)
    assert "@reboot" in collector.dropped[0]
    assert '"Záloha": API_TOKEN, MAILTO' in collector.dropped
