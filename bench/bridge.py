"""Latency of the feed and the transports.

One real `rota up` on loopback. The phone and the Waku node are the tests' fakes, in this process,
so a transport's measurements include their CPU time. The Waku rate limit is disabled.
"""

import time
import urllib.request
from collections.abc import Callable, Iterator

from bench import inputs
from bench.harness import BenchmarkContext, Measurement, measure_elapsed_ms, measure_median_ms
from rota.v1 import schedule_pb2
from rota.v1.bridge_pb2 import FeedLinksRequest
from tests.support import bridges
from tests.support.machine import Machine
from tests.support.ports import find_free_address

SIZES = (20, 10_000)
REPEAT_COUNT = 20


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.001)


def measure_feed(bench: BenchmarkContext, machine: Machine, size: int) -> Iterator[Measurement]:
    machine.add_session(session := f"feed-{size}")
    inputs.save_routines(
        machine.schedule, (inputs.generate_routine(bench.rng) for _ in range(size)), session
    )
    links = bridges.get_admin_stub(machine).GetFeedLinks(FeedLinksRequest()).sessions
    request = urllib.request.Request(
        links[f"{machine.name}/{session}"], headers={"Accept-Encoding": "gzip"}
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch_feed() -> bytes:
        with opener.open(request) as response:
            return response.read()

    name = f"feed of {size:,} routines"
    yield Measurement(f"{name}: first fetch", measure_elapsed_ms(fetch_feed), "ms")
    machine.add_routine(session, "one more")
    yield Measurement(f"{name}: after a change", measure_elapsed_ms(fetch_feed), "ms")
    size_label = f"{len(fetch_feed()) / 1000:,.0f} kB"
    yield Measurement(
        f"{name}: unchanged", measure_median_ms(fetch_feed, REPEAT_COUNT), "ms", note=size_label
    )


def measure_transport(
    bench: BenchmarkContext, machine: Machine, name: str, session: str
) -> Iterator[Measurement]:
    routine = machine.add_routine(session, inputs.generate_title(bench.rng))
    size = len(bridges.export_entries(machine, session))
    with bridges.create_owner_phone(machine) as phone:
        replica = phone.join(bridges.get_join_link(machine, session))
        with bridges.connect_phone(name, machine, phone):
            started_s = time.perf_counter()
            bridges.run_catch_up(phone, replica, lambda: len(replica.entries) == size)
            elapsed_s, frame_count = time.perf_counter() - started_s, replica.receive_counts.total()
            label = f"{name.title()}, {size:,} entries"
            yield Measurement(
                f"{label}: a new phone", elapsed_s * 1000, "ms", note=f"{frame_count:,} sent"
            )

            def edit_on_machine() -> None:
                change = {
                    "session": session,
                    "routine": routine,
                    "put": {"title": inputs.generate_title(bench.rng)},
                }
                entry_count = len(replica.entries)
                inputs.apply_changes(machine.schedule, change)
                wait_until(lambda: len(replica.entries) > entry_count)

            def edit_on_phone() -> None:
                edit = phone.edit_event(replica, event, title=inputs.generate_title(bench.rng))
                request = schedule_pb2.RoutineName(session=session, routine=routine)
                wait_until(
                    lambda: machine.schedule.GetRoutine(request).standing.newest.id == edit["id"]
                )

            event = replica.get_event(routine)
            for direction, edit in (("to", edit_on_machine), ("from", edit_on_phone)):
                yield Measurement(
                    f"{label}: an edit {direction} it", measure_median_ms(edit, REPEAT_COUNT), "ms"
                )


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    with bench.create_machine() as machine:
        machine.run_cli("feed", "enable", "--listen", find_free_address())
        for size in SIZES:
            machine.add_session(session := f"log-{size}")
            bridges.populate_calendar(machine, machine, session, size)
            for name in ("loam", "waku"):
                yield from measure_transport(bench, machine, name, session)
        for size in SIZES:
            yield from measure_feed(bench, machine, size)
