"""An index of one log's entry ids for reconciliation queries by range, rank and fingerprint.

The ids stay in the source behind `read_range`. Memory has one count and one XOR of hashes per block
of adjacent ids, so a query over any range reads at most two blocks.
"""

import copy
import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from itertools import accumulate, islice
from operator import xor
from typing import NamedTuple, Self

# Hashing a block takes 0.1 ms, and a million ids need 8,000 blocks.
IDS_PER_BLOCK = 128
_IDS_PER_INDEX_BATCH = 64 * IDS_PER_BLOCK


class IdRange(NamedTuple):
    """The ids with `lower < id <= upper`. A bound of None is unbounded."""

    lower: str | None = None
    upper: str | None = None

    def contains(self, entry_id: str) -> bool:
        return (self.lower is None or self.lower < entry_id) and (
            self.upper is None or entry_id <= self.upper
        )


class RangeSummary(NamedTuple):
    """The number of ids in a range and the XOR of their SHA-256 hashes."""

    size: int = 0
    digest: int = 0

    @classmethod
    def from_ids(cls, ids: Collection[str]) -> Self:
        return cls(len(ids), reduce(xor, map(_hash_id, ids), 0))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.digest.to_bytes(32) + self.size.to_bytes(4)).hexdigest()[:32]


class IdSet:
    """A block index over a sorted collection of entry ids."""

    def __init__(
        self, read_range: Callable[[IdRange], Iterable[str]], *, eager: bool = True
    ) -> None:
        """`read_range` returns the ids of an `IdRange` in ascending order.

        If `eager` is false, queries are invalid until `index_next_batch` has returned False.
        """
        self._read_range = read_range
        # Block i ends at _block_ends[i]. The last block is unbounded.
        self._block_ends: list[str] = []
        self._block_sizes = [0]
        self._block_digests = [0]
        self.summary = RangeSummary()
        self.is_indexing = True
        while eager and self.index_next_batch():
            pass

    @classmethod
    def from_ids(cls, ids: Iterable[str]) -> Self:
        sorted_ids = sorted(set(ids))
        return cls(lambda id_range: _slice_range(sorted_ids, id_range))

    def index_next_batch(self) -> bool:
        """Index up to `_IDS_PER_INDEX_BATCH` ids, and return whether more remain."""
        if self.is_indexing:
            block_index = len(self._block_ends)
            indexed_count = self._split_block(block_index, max_ids=_IDS_PER_INDEX_BATCH)
            self.is_indexing = indexed_count == _IDS_PER_INDEX_BATCH
            self.summary = RangeSummary(sum(self._block_sizes), reduce(xor, self._block_digests))
        return self.is_indexing

    def register_ids(self, ids: Iterable[str]) -> None:
        """Update the index for `ids`, which were just added to the source of `read_range`."""
        if self.is_indexing:
            ids = [
                entry_id
                for entry_id in ids
                if self._block_ends and entry_id <= self._block_ends[-1]
            ]
        oversized_blocks = {
            block_index
            for block_index in map(self._index_id, ids)
            if self._block_sizes[block_index] > 2 * IDS_PER_BLOCK
        }
        for block_index in sorted(oversized_blocks, reverse=True):
            self._split_block(block_index)

    def copy_with_ids(self, extra_ids: Iterable[str]) -> Self:
        """Return a snapshot that also contains `extra_ids`, which must not be in this set."""
        sorted_extra_ids = sorted(extra_ids)
        snapshot = copy.copy(self)
        snapshot._read_range = lambda id_range: sorted(
            [*self._read_range(id_range), *_slice_range(sorted_extra_ids, id_range)]
        )
        snapshot._block_ends, snapshot._block_sizes, snapshot._block_digests = (
            self._block_ends[:],
            self._block_sizes[:],
            self._block_digests[:],
        )
        snapshot.register_ids(sorted_extra_ids)
        return snapshot

    def read_range(self, id_range: IdRange) -> Iterable[str]:
        return self._read_range(id_range)

    def summarize_range(self, id_range: IdRange) -> RangeSummary:
        lower_prefix = (
            RangeSummary() if id_range.lower is None else self._summarize_prefix(id_range.lower)
        )
        upper_prefix = (
            self.summary if id_range.upper is None else self._summarize_prefix(id_range.upper)
        )
        if upper_prefix.size <= lower_prefix.size:
            return RangeSummary()
        return RangeSummary(
            upper_prefix.size - lower_prefix.size, upper_prefix.digest ^ lower_prefix.digest
        )

    def find_split_points(self, id_range: IdRange, step: int) -> list[str]:
        """Return every `step`-th id in `id_range`, excluding the range's last id."""
        first_rank = (
            self.summarize_range(IdRange(upper=id_range.lower)).size
            if id_range.lower is not None
            else 0
        )
        block_start_ranks = [0, *accumulate(self._block_sizes)]
        split_points: list[str] = []
        for rank in range(
            first_rank + step - 1, first_rank + self.summarize_range(id_range).size - 1, step
        ):
            block_index = bisect_right(block_start_ranks, rank) - 1
            split_points.append(
                list(self._read_range(self._get_block_range(block_index)))[
                    rank - block_start_ranks[block_index]
                ]
            )
        return split_points

    def _summarize_prefix(self, bound: str) -> RangeSummary:
        block_index = bisect_left(self._block_ends, bound)
        partial_block = RangeSummary.from_ids(
            list(self._read_range(IdRange(self._get_block_range(block_index).lower, bound)))
        )
        return RangeSummary(
            sum(self._block_sizes[:block_index], partial_block.size),
            reduce(xor, self._block_digests[:block_index], partial_block.digest),
        )

    def _get_block_range(self, block_index: int) -> IdRange:
        return IdRange(
            self._block_ends[block_index - 1] if block_index else None,
            self._block_ends[block_index] if block_index < len(self._block_ends) else None,
        )

    def _index_id(self, entry_id: str) -> int:
        block_index, digest = bisect_left(self._block_ends, entry_id), _hash_id(entry_id)
        self._block_sizes[block_index] += 1
        self._block_digests[block_index] ^= digest
        self.summary = RangeSummary(self.summary.size + 1, self.summary.digest ^ digest)
        return block_index

    def _split_block(self, block_index: int, max_ids: int | None = None) -> int:
        """Split a block and return the number of ids read. Ids after `max_ids` stay unindexed."""
        ids = islice(self._read_range(self._get_block_range(block_index)), max_ids)
        block_ends, summaries = [], []
        while block_ids := list(islice(ids, IDS_PER_BLOCK)):
            block_ends.append(block_ids[-1])
            summaries.append(RangeSummary.from_ids(block_ids))
        indexed_count = sum(summary.size for summary in summaries)
        if indexed_count == max_ids:
            block_ends.append("")
            summaries.append(RangeSummary())
        if summaries:
            self._block_ends[block_index:block_index] = block_ends[:-1]
            self._block_sizes[block_index : block_index + 1] = [
                summary.size for summary in summaries
            ]
            self._block_digests[block_index : block_index + 1] = [
                summary.digest for summary in summaries
            ]
        return indexed_count


def _hash_id(entry_id: str) -> int:
    return int.from_bytes(hashlib.sha256(entry_id.encode()).digest())


def _slice_range(sorted_ids: list[str], id_range: IdRange) -> list[str]:
    start = 0 if id_range.lower is None else bisect_right(sorted_ids, id_range.lower)
    return sorted_ids[
        start : None if id_range.upper is None else bisect_right(sorted_ids, id_range.upper)
    ]
