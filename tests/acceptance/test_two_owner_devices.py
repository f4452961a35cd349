"""Concurrent edits on two owner devices that are disconnected from each other."""

import pytest

from tests.support.two_owner_devices import (
    check_concurrent_edits_merge,
    check_offline_writes_migrate_to_new_calendar,
    get_routines,
    start_fleet,
)


@pytest.mark.long
def test_concurrent_edits_merge_on_every_machine(new_machine):
    check_concurrent_edits_merge(*start_fleet(new_machine))


@pytest.mark.long
def test_offline_writes_migrate_to_new_calendar(new_machine):
    check_offline_writes_migrate_to_new_calendar(*start_fleet(new_machine))


def test_notice_restore_preserves_later_owner_edit(machine):
    machine.add_session("garden")
    machine.add_routine("garden", "digest", prompt="Look.")
    original = get_routines(machine)["digest"]
    machine.run_cli("edit", "digest", "--when", "daily at 09:00", inside="garden")
    machine.run_cli("edit", "digest", "--prompt", "The owner's.")
    [notice] = machine.list_notices()
    machine.run_cli("restore", notice.id)
    restored = get_routines(machine)["digest"]
    assert (restored.schedule, restored.prompt) == (original.schedule, "The owner's.")
