"""The table of services agrees with the `Service` type, the packages and the backup format."""

from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import get_args

import pytest

from rota.backup.archive_format import STATEFUL_SERVICES, is_state_file
from rota.host.services import SERVICES, Service


@pytest.mark.parametrize("service", get_args(Service))
def test_service_has_row_entry_point_and_backed_up_state_files(service):
    assert find_spec(f"rota_{service}.__main__")
    for name in SERVICES[service].state_files:
        assert is_state_file(PurePosixPath(service, name))


def test_backup_copies_runner_before_sync():
    assert STATEFUL_SERVICES.index("runner") < STATEFUL_SERVICES.index("sync")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("runner/jobs/Main.1.json", True),
        ("runner/backup-paths.json", True),
        ("runner/jobs/main.db", False),
        ("sync/jobs/main.json", False),
        ("sync/sync.db-wal", False),
        ("toolgate/state.json", False),
    ],
)
def test_state_file_filter_matches_table(path, expected):
    assert is_state_file(PurePosixPath(path)) is expected
