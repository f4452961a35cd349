"""Writes without merge metadata, as release 0.1.0 signs them. tests/release runs the real one."""

from contextlib import closing
from dataclasses import replace

import pytest

from rota.calendar.edits import build_edit_draft
from rota.calendar.entries import builders
from rota.calendar.entries.incidents import build_dismissals
from rota.model import Author, ReportMode
from tests.support.fleet_harness import TUESDAY, FleetHarness


@pytest.fixture
def fleet(tmp_path):
    with closing(FleetHarness(tmp_path)) as fleet:
        yield fleet


def write_without_metadata(device, title, **changes):
    fleet, calendar = device.node.fleet, device.calendar
    draft = builders.build_put(replace(device.get_routine(title), **changes), calendar.view.anchors)
    for key in "sendOutput", "includeStderr", "importState":
        draft.payload["fields"].pop(key, None)
    keyring, is_owner = device.node.keyring, bool(fleet.identity.owner)
    signer = (keyring.create_owner_signer if is_owner else keyring.create_session_signer)(
        calendar.log
    )
    fleet.replica.append_entries({calendar.log: [signer.sign(draft, fleet.replica.clock())]})


def test_stale_edits_merge_and_report_discarded_values(fleet):
    fleet.laptop.edit_routine("A", enabled=False)
    fleet.laptop.remove_routine("B")
    fleet.laptop.edit_routine("C", prompt="New.")
    fleet.laptop.skip_occurrence("D", "2027-01-05")
    for title in "ABCD":
        write_without_metadata(fleet.tablet, title, description="Notes")
        write_without_metadata(fleet.tablet, title, location="Shed")
    fleet.synchronize()

    for device in fleet.devices:
        routine_a, routine_b, routine_c, routine_d = routines = list(
            map(device.get_routine, "ABCD")
        )
        assert (routine_a.enabled, routine_b.removed, routine_c.prompt) == (False, True, "New.")
        assert routine_d.schedule.skipped_ms == (TUESDAY,)
        assert {(routine.description, routine.location) for routine in routines} == {
            ("Notes", "Shed")
        }
        assert len(device.list_notices()) == 4
    assert ("prompt", "Look.", "New.") in fleet.laptop.list_conflicts()


def test_resume_and_undo_apply_without_notice(fleet):
    fleet.laptop.edit_routine("A", enabled=False)
    fleet.laptop.edit_routine("B", description="Notes")
    fleet.laptop.edit_routine("B", prompt="New.", location="Shed")
    fleet.synchronize()
    write_without_metadata(fleet.tablet, "A", enabled=True)
    write_without_metadata(fleet.tablet, "B", prompt="Look.", location="")
    fleet.synchronize()
    assert fleet.server.get_routine_state("A").enabled
    assert (fleet.server.get_routine("B").prompt, fleet.laptop.list_conflicts()) == ("Look.", [])


@pytest.mark.parametrize("report", [ReportMode.ALWAYS, ReportMode.FAILURE])
def test_owner_edit_keeps_fields_unknown_to_its_release(fleet, report):
    routine = fleet.laptop.get_routine("A")
    expected = replace(routine, prompt="", run="make", include_stderr=True, import_state="title=1")
    calendar, create_signer = fleet.laptop.calendar, fleet.laptop.node.keyring.create_owner_signer
    draft = build_edit_draft(expected, calendar.view)
    entry = create_signer(calendar.log).sign(draft, fleet.clock())
    fleet.laptop.node.replica.append_entries({calendar.log: [entry]})
    fleet.synchronize()
    write_without_metadata(fleet.tablet, "A", location="Shed", report=report)
    fleet.synchronize()
    assert fleet.server.get_routine("A") == replace(expected, location="Shed", report=report)
    assert fleet.laptop.list_conflicts() == []


def test_session_edit_supersedes_own_overwritten_value(fleet):
    fleet.server.edit_routine("A", prompt="First.")
    fleet.laptop.edit_routine("A", description="Notes")
    fleet.laptop.set_policy(writes="none")
    fleet.synchronize()
    [notice] = fleet.laptop.list_notices()
    fleet.laptop.components.writer.append_entries(
        [(fleet.laptop.calendar.log, draft) for draft in build_dismissals([notice.id])],
        Author.OWNER,
    )
    fleet.laptop.set_policy(writes="free")
    fleet.synchronize()
    fleet.server.edit_routine("A", prompt="Second.")
    fleet.synchronize()
    assert (fleet.laptop.get_routine("A").prompt, fleet.laptop.list_conflicts()) == ("Second.", [])


def test_skip_is_kept_when_daily_occurrences_exceed_date_limit(fleet):
    fleet.laptop.skip_occurrence("A", "2027-01-05")
    fleet.laptop.edit_routine("A", when="* * * * *")
    assert fleet.laptop.get_routine("A").schedule.skipped_ms == (TUESDAY,)
