"""Entry ids are indexed in batches while new entries continue to arrive."""

from bisect import insort

from rota_sync.storage import id_set
from rota_sync.storage.id_set import IdRange, IdSet, RangeSummary
from tests.support.nodes import add_session, create_owner_node, open_node


def test_id_set_indexes_ids_added_between_batches_once(monkeypatch):
    monkeypatch.setattr(id_set, "_IDS_PER_INDEX_BATCH", 2 * id_set.IDS_PER_BLOCK)
    stored_ids, read_ids = [f"{number:05}" for number in range(0, 20_000, 10)], []

    def read_range(id_range):
        for entry_id in filter(id_range.contains, stored_ids):
            read_ids.append(entry_id)
            yield entry_id

    ids, batch_count = IdSet(read_range, eager=False), 0
    while ids.index_next_batch():
        batch_count += 1
        assert len(read_ids) <= 2 * id_set.IDS_PER_BLOCK
        new_ids = [f"00000.{batch_count}", f"10000.{batch_count}", f"99999.{batch_count}"]
        for entry_id in new_ids:
            insort(stored_ids, entry_id)
        ids.register_ids(new_ids)
        read_ids.clear()

    assert batch_count == 7
    for id_range in IdRange(), IdRange("00300", "15000"):
        assert ids.summarize_range(id_range) == RangeSummary.from_ids(
            list(filter(id_range.contains, stored_ids))
        )


def test_replicator_indexes_one_log_per_batch(tmp_path, monkeypatch):
    original_node = create_owner_node(tmp_path)
    for name in "abc":
        add_session(original_node, name)
    original_node.store.close()
    node, read_log_ids = open_node(tmp_path / "laptop"), []
    iter_ids = node.store.iter_ids
    monkeypatch.setattr(
        node.store,
        "iter_ids",
        lambda log_id, id_range: read_log_ids.append(log_id) or iter_ids(log_id, id_range),
    )
    read_counts = []
    while node.replicator.index_next_batch():
        read_counts.append(len(read_log_ids))
    assert (read_counts, read_log_ids) == ([1, 2, 3, 4], list(node.replica.logs))
    node.store.close()
