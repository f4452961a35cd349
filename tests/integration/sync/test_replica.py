import pytest

from rota.calendar.entries import builders
from rota.errors import LimitError, RefusedError, StorageError
from rota.model import Outcome, Run
from rota.scala import SigningKey
from rota_sync.storage import logs, replica, store
from rota_sync.storage.store import IdempotencyRecord
from tests.support.nodes import (
    add_session,
    build_routine,
    create_owner_node,
    deliver_entries,
    get_calendar,
    open_node,
    save_routines,
    sign_app_entry,
)


@pytest.fixture
def node(tmp_path):
    owner_node = create_owner_node(tmp_path)
    add_session(owner_node, "a")
    add_session(owner_node, "b")
    return owner_node


def sign_routine_entry(node, session, title, **fields):
    calendar = get_calendar(node, session)
    draft = builders.build_put(build_routine(title, **fields), calendar.anchors)
    return calendar, node.keyring.create_owner_signer(calendar).sign(draft, node.replica.clock())


def record_runs(node, *occurrences):
    calendar = get_calendar(node, "a")
    signer = node.keyring.create_session_signer(calendar)
    runs = [
        Run(id=f"{routine_id}@{due_ms}", routine=routine_id, due_ms=due_ms, outcome=Outcome.OK)
        for routine_id, due_ms in occurrences
    ]
    node.replica.append_entries(
        {calendar: [signer.sign(builders.build_run_summary(run, calendar.id), 1) for run in runs]}
    )


def test_multi_calendar_write_and_idempotency_record_survive_restart(node, tmp_path):
    (calendar_a, first_entry), (calendar_b, second_entry) = (
        sign_routine_entry(node, "a", "one"),
        sign_routine_entry(node, "b", "two"),
    )
    idempotency_record = IdempotencyRecord("owner", "r1", b"digest", b"answer")
    node.replica.append_entries(
        {calendar_a: [first_entry], calendar_b: [second_entry]}, idempotency_record
    )
    reopened_node = open_node(tmp_path / "laptop")
    assert [
        list(get_calendar(reopened_node, session_name).view.routines) for session_name in "ab"
    ] == [["one"], ["two"]]
    assert reopened_node.store.find_idempotency_record("owner", "r1") == idempotency_record
    assert reopened_node.store.find_idempotency_record("a", "r1") is None
    assert reopened_node.store.last_seq == node.store.last_seq


def test_rejected_entry_aborts_whole_write(node):
    (calendar_a, first_entry), (calendar_b, _) = (
        sign_routine_entry(node, "a", "one"),
        sign_routine_entry(node, "b", "two"),
    )
    with pytest.raises(RefusedError, match="Nothing was written"):
        node.replica.append_entries({calendar_a: [first_entry], calendar_b: [first_entry]})
    assert not calendar_a.view.routines
    assert not calendar_a.read_encoded_entries([first_entry.id])


def test_full_disk_leaves_memory_state_unchanged(node):
    calendar, entry = sign_routine_entry(node, "a", "long", prompt="x" * 15_000)
    events = []
    node.replica.subscribe(events.append)
    state_before = (
        calendar.ids.summary,
        calendar.highest_stamp,
        calendar.entry_count,
        node.store.last_seq,
    )
    node.store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="disk is full"):
        node.replica.append_entries({calendar: [entry]}, IdempotencyRecord("owner", "r1", b"", b""))
    assert (
        calendar.ids.summary,
        calendar.highest_stamp,
        calendar.entry_count,
        node.store.last_seq,
    ) == state_before
    assert not (
        events or calendar.view.routines or node.store.find_idempotency_record("owner", "r1")
    )
    node.store._db.execute("PRAGMA max_page_count = 100000")
    node.replica.append_entries({calendar: [entry]})
    assert list(calendar.view.routines) == ["long"]


def test_runs_stay_on_disk_and_are_queried_by_routine_and_time(node, tmp_path):
    record_runs(node, ("x", 30), ("y", 20), ("x", 10), ("x", 40))
    highest_stamp = get_calendar(node, "a").highest_stamp
    calendar = get_calendar(open_node(tmp_path / "laptop"), "a")
    assert all(stored.entry.type != "ext" for stored in calendar.read_entries())
    assert calendar.highest_stamp == highest_stamp > calendar.view.highest_stamp
    assert [run.due_ms for run in calendar.list_runs()] == [10, 20, 30, 40]
    assert [run.due_ms for run in calendar.list_runs("x", limit=2)] == [30, 40]
    assert [run.due_ms for run in calendar.list_runs(from_ms=20, before_ms=40)] == [20, 30]
    assert {
        routine_id: run.due_ms
        for routine_id, run in calendar.get_last_runs(["x", "y", "z"]).items()
    } == {
        "x": 40,
        "y": 20,
    }
    assert calendar.filter_stored_run_ids(["x@10", "x@11"]) == {"x@10"}
    assert (
        sum(map(len, calendar.iter_encoded_pages()))
        == calendar.entry_count
        == calendar.ids.summary.size
    )


def test_oldest_idempotency_records_are_evicted(node, monkeypatch):
    monkeypatch.setattr(store, "MAX_IDEMPOTENCY_RECORDS", 2)
    for name in "xyz":
        node.replica.append_entries({}, IdempotencyRecord("owner", name, b"", b""))
    assert [bool(node.store.find_idempotency_record("owner", name)) for name in "xyz"] == [
        False,
        True,
        True,
    ]


def test_exhausted_session_quota_blocks_neither_owner_writes_nor_runs(node, monkeypatch):
    small_quota = logs._SESSION_QUOTA._replace(max_bytes=5_000)
    monkeypatch.setattr(logs, "_SESSION_QUOTA", small_quota)
    with pytest.raises(LimitError, match="--new-calendar"):
        save_routines(node, "a", build_routine("long", prompt="x" * 5_000), by_owner=False)
    save_routines(node, "a", build_routine("owners", prompt="x" * 5_000))
    record_runs(node, ("owners", 1))
    assert list(get_calendar(node, "a").view.routines) == ["owners"]


def test_invalid_entry_does_not_block_valid_entry_with_same_id(node):
    calendar, entry = sign_routine_entry(node, "a", "real")
    invalid_entry = sign_app_entry(
        node, "a", "junk", signer=SigningKey.generate(), entry_id=entry.id
    )
    assert deliver_entries(node, calendar, invalid_entry, entry._replace(sig="00" * 64)) == [
        entry.id
    ]
    assert deliver_entries(node, calendar, invalid_entry, entry) == []
    assert list(calendar.view.routines) == ["real"]


@pytest.mark.parametrize("order", [1, -1])
def test_lower_stamp_wins_between_app_entries_with_same_id(node, tmp_path, order):
    calendar = get_calendar(node, "a")
    wall, entry_count = calendar.highest_stamp.wall, calendar.ids.summary.size
    conflicting_entries = [
        sign_app_entry(node, "a", title, entry_id="same", wall_ms=wall + index)
        for index, title in ((1, "low"), (2, "hi"))
    ]
    for entry in conflicting_entries[::order]:
        deliver_entries(node, calendar, entry)
    for calendar_log in (calendar, get_calendar(open_node(tmp_path / "laptop"), "a")):
        assert list(calendar_log.view.routines) == ["low"]
        assert calendar_log.entry_count == calendar_log.ids.summary.size == entry_count + 1


def test_rejected_entries_are_deduplicated_and_limited_per_author_class(node, tmp_path):
    calendar, unknown_signer = get_calendar(node, "a"), SigningKey.generate()
    invalid_entries = [
        sign_app_entry(node, "a", f"junk {index}", signer=unknown_signer) for index in range(30)
    ]
    owner_entry = sign_app_entry(node, "a", "dentist", session_field="")
    for _ in range(2):
        deliver_entries(node, calendar, *invalid_entries, owner_entry)
    rejected_entries = get_calendar(open_node(tmp_path / "laptop"), "a").rejected_entries
    assert rejected_entries == calendar.rejected_entries
    assert len(rejected_entries) == replica.MAX_REJECTED_OTHER_ENTRIES + 1
    assert rejected_entries[-1].entry.id == owner_entry.id
    assert not calendar.view.routines


def test_subscribers_receive_events_in_order_despite_nested_write_and_exception(node):
    changed_routine_ids = []

    def write_second_routine(event):
        if event.changes.routines == {"first"}:
            save_routines(node, "a", build_routine("second"))

    node.replica.subscribe(write_second_routine)
    node.replica.subscribe(lambda event: 1 / 0)
    node.replica.subscribe(lambda event: changed_routine_ids.extend(event.changes.routines))
    save_routines(node, "a", build_routine("first"))
    assert changed_routine_ids == ["first", "second"]
