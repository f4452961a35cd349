"""Properties of the merge between an imported job and its routine."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from rota.model import Routine
from rota.recurrence import Schedule
from rota.v1.schedule_pb2 import ImportedJob
from rota_sync.writes.reimport import merge_import, record_import

FIELD_VALUES = {
    "title": ["a", "b", "c"],
    "prompt": ["a", "b", "c"],
    "model": ["", "a", "b"],
    "timeout_ms": [600_000, 1_000, 2_000],
    "schedule": [Schedule(start_ms, "UTC") for start_ms in (1_000, 2_000, 3_000)],
}
ROUTINES = st.fixed_dictionaries(
    {name: st.sampled_from(values) for name, values in FIELD_VALUES.items()}
).map(lambda values: Routine(source="hermes:a", **values))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(ROUTINES, ROUTINES, ROUTINES, st.sampled_from(["", "source", "rota"]))
def test_merge_is_three_way_and_idempotent(base, edited, incoming, prefer):
    job = ImportedJob(origin="file", prefer=prefer)
    current = replace(edited, import_state=record_import(base, job).import_state)
    result = merge_import(current, incoming, job, list)
    conflict_count = 0
    for name in FIELD_VALUES:
        original, local, source = (getattr(routine, name) for routine in (base, edited, incoming))
        is_conflict = len({original, local, source}) == 3
        conflict_count += is_conflict and not prefer
        is_updated = local == original or (is_conflict and prefer == "source")
        assert getattr(result.routine, name) == (source if is_updated else local)
    assert len(result.conflicts) == conflict_count
    repeated = merge_import(result.routine, incoming, ImportedJob(origin="file"), list)
    assert (repeated.routine, repeated.conflicts) == (result.routine, result.conflicts)
