"""Verifying and folding a log, against the signature library alone; and adding one entry."""

import random
import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256

from btclib_secp256k1 import dsa, keys

from bench import inputs
from bench.harness import BenchmarkContext, Measurement, PerformanceTarget, measure_elapsed_ms
from rota.calendar import CalendarView, EntrySigner, TrustAnchors, check_admission
from rota.calendar.entries import builders
from rota.host.gc_tuning import raise_gc_threshold
from rota.model import Routine
from rota.recurrence.scala_codec import from_event_time
from rota.scala import (
    Entry,
    SigningKey,
    VerifiedEntry,
    fold_entries,
    load_verified_entry,
    verify_batch,
)

CALENDAR_ID = "bench"
NOW_MS = 1_800_000_000_000
ENTRY_COUNT = 10_000
ROUND_COUNT = 5


def generate_log(
    entry_count: int, rng: random.Random
) -> tuple[TrustAnchors, list[VerifiedEntry], dict[str, SigningKey]]:
    """Return a log of `entry_count` entries in which the owner and the session add routines."""
    owner, session, ticket = (SigningKey(rng.randbytes(32)) for _ in range(3))
    owner_signer = EntrySigner(CALENDAR_ID, owner, by_owner=True)
    log = [owner_signer.sign(builders.build_calendar_creation(CALENDAR_ID, "bench"), NOW_MS)]
    log.append(owner_signer.sign(builders.build_invite(ticket.address), NOW_MS))
    session_signer = EntrySigner(
        CALENDAR_ID, session, by_owner=False, highest_stamp=owner_signer.highest_stamp
    )
    log.append(
        session_signer.sign(builders.build_claim(CALENDAR_ID, ticket, session.address), NOW_MS)
    )
    anchors = TrustAnchors(CALENDAR_ID, owner.address, session.address, log[0].stamp, "bench")
    while len(log) < entry_count:
        start_ms = NOW_MS + rng.randrange(1440) * 60_000
        routine = Routine(
            id=rng.randbytes(8).hex(),
            title=inputs.generate_title(rng),
            schedule=from_event_time(start_ms, {"freq": "daily"}, {}, "Europe/Prague"),
            prompt=inputs.generate_words(rng, rng.randint(5, 30)),
            checks=("git log -1 --format=%H",),
        )
        entry_signer = rng.choice([owner_signer, session_signer])
        entry_signer.highest_stamp = log[-1].stamp
        log.append(entry_signer.sign(builders.build_put(routine, anchors), NOW_MS + len(log)))
    return anchors, log, {signer.address: signer for signer in (owner, session)}


def verify_entries(encoded_entries: Iterable[bytes]) -> list[VerifiedEntry]:
    results = verify_batch(map(Entry.parse, encoded_entries))
    entries = [entry for entry in results if isinstance(entry, VerifiedEntry)]
    if len(entries) != len(results):
        raise RuntimeError("A generated entry did not verify.")
    return entries


def measure_whole_log(rng: random.Random) -> Iterator[Measurement]:
    anchors, log, signers = generate_log(ENTRY_COUNT, rng)
    encoded_entries = [entry.to_wire() for entry in log]
    public_keys = {
        address: keys.pubkey_from_prvkey(signer.secret, compressed=False)
        for address, signer in signers.items()
    }
    signed_texts = [
        (entry.build_signed_text(), public_keys[entry.author], bytes.fromhex(entry.sig))
        for entry in log
    ]
    del log
    operations: list[Callable[[], object]] = [
        lambda: [
            dsa.verify(sha256(text).digest(), key, signature, compact=True)
            for text, key, signature in signed_texts
        ],
        lambda: fold_entries(CALENDAR_ID, verify_entries(encoded_entries)),
        lambda: CalendarView(
            anchors,
            [
                entry
                for entry in verify_entries(encoded_entries)
                if check_admission(entry, anchors) is None
            ],
        ),
        lambda: CalendarView(anchors, map(load_verified_entry, encoded_entries)),
    ]
    # Interleaved, so that background load affects all operations equally.
    rounds = [list(map(measure_elapsed_ms, operations)) for _ in range(ROUND_COUNT)]
    library_ms, fold_ms, view_ms, stored_ms = map(statistics.median, zip(*rounds, strict=True))
    name = f"{ENTRY_COUNT:,} entries"
    yield Measurement(f"{name}: libsecp256k1 alone, on one thread", library_ms, "ms")
    yield Measurement(
        f"{name}: parse, verify and fold",
        fold_ms,
        "ms",
        PerformanceTarget(1.3 * library_ms, "1.3 times that"),
    )
    yield Measurement(f"{name}: parse, verify, admit and view", view_ms, "ms")
    yield Measurement(f"{name}: view of stored ones, as at a start", stored_ms, "ms")


def measure_incremental_add_us(routine_count: int, rng: random.Random) -> float:
    """Return the median time to add one out-of-order entry and read the routines it changed."""
    anchors, log, _ = generate_log(routine_count + 103, rng)
    view, last_entries = CalendarView(anchors, log[:-100]), log[-100:]
    rng.shuffle(last_entries)

    def add_entry(entry: VerifiedEntry) -> object:
        return [view.routines[routine_id] for routine_id in view.add([entry]).routines]

    return (
        statistics.median(measure_elapsed_ms(partial(add_entry, entry)) for entry in last_entries)
        * 1000
    )


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    raise_gc_threshold()  # As the services do.
    yield from measure_whole_log(bench.rng)
    for routine_count in 10, ENTRY_COUNT:
        elapsed_us = measure_incremental_add_us(routine_count, bench.rng)
        yield Measurement(f"one more entry among {routine_count:,} routines", elapsed_us, "µs")
