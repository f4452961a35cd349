"""A session's key signs arbitrary merge metadata while the owner's devices edit concurrently."""

from contextlib import closing
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from rota.calendar.entries import builders
from rota.calendar.entries.revisions import attach_revision
from rota.calendar.merge.field_values import hash_value, split_routine
from rota.model import Author
from tests.support.fleet_harness import FleetHarness

FORGERIES = st.fixed_dictionaries(
    {
        "is_merge": st.booleans(),
        "keys": st.none() | st.sets(st.sampled_from(["action", "state", "location", "unknown"])),
        "metadata": st.sampled_from(
            [{}, {"checksum": 1}, {"parent": "absent"}, {"write_count": 9}]
        ),
    }
)


def sign_forged_write(server, is_merge, keys, metadata):
    fleet, calendar, routine = server.node.fleet, server.calendar, server.get_routine("A")
    forged = replace(routine, run="forged", location="forged", enabled=True)
    values, merge = split_routine(routine), calendar.view.routines.get_merge(routine.id)
    changed = None if keys is None else {key: hash_value(values.get(key)) for key in keys}
    revision = merge.build_revision(forged)._replace(is_merge=is_merge, changed=changed, **metadata)
    draft = attach_revision(builders.build_put(forged, calendar.view.anchors), revision)
    entry = server.node.keyring.create_session_signer(calendar.log).sign(
        draft, fleet.replica.clock()
    )
    fleet.replica.append_entries({calendar.log: [entry]})


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(FORGERIES, min_size=1, max_size=3), st.booleans())
def test_forged_metadata_gains_no_owner_rights(tmp_path_factory, forgeries, has_seen_pause):
    with closing(FleetHarness(tmp_path_factory.mktemp("fleet"), cage="none")) as fleet:
        fleet.laptop.edit_routine("A", run="make")
        fleet.synchronize()
        fleet.laptop.edit_routine("A", enabled=False)
        if has_seen_pause:
            fleet.synchronize(fleet.laptop, fleet.server)
        for forgery in forgeries:
            sign_forged_write(fleet.server, **forgery)
        fleet.tablet.edit_routine("A", description="Notes")
        fleet.synchronize()
        entry_count = fleet.server.calendar.log.entry_count
        fleet.synchronize()

        assert fleet.server.calendar.log.entry_count == entry_count
        routine_state = fleet.server.get_routine_state("A")
        assert not routine_state.enabled
        assert routine_state.routine.run == "make" or not routine_state.commands_approved
        for version in fleet.server.calendar.view.routines.list_versions(routine_state.routine.id):
            if version.author is Author.OWNER:
                assert "forged" not in (version.routine.run, version.routine.location)
