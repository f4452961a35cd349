"""Replication latency and traffic of the mesh.

Two real `sync` processes, each with its durable store, connect over TLS on loopback. The control
traffic is counted between two replicators in this process, in sealed bytes like Scala's figure.
"""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import grpc

from bench import inputs
from bench.harness import BenchmarkContext, Measurement, PerformanceTarget
from rota.host.paths import Home
from rota.rpc.channels import open_blocking_channel
from rota.units import MINUTE_MS
from rota.v1 import fleet_pb2, schedule_pb2
from rota.v1.fleet_pb2_grpc import FleetStub
from rota.v1.schedule_pb2_grpc import ScheduleStub
from rota_sync import setup
from rota_sync.fleet import grants
from rota_sync.fleet.join_tokens import format_token
from rota_sync.fleet.machines import add_machine
from rota_sync.fleet.records import MachineRole
from tests.support import nodes
from tests.support.machine import build_isolated_environment
from tests.support.ports import find_free_address
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until

ENTRY_COUNT = 10_000
BATCH_SIZE = 100
EDIT_COUNT = 200
FIRST_SYNC_COUNT = 3
SCALA_CONTROL_BYTES = 242_000


class TimedProxy(TcpProxy):
    def process_request(self, request, client_address) -> None:
        self.connected_s = time.perf_counter()
        super().process_request(request, client_address)


def create_two_machines(directory: Path, address: str = ""):
    """Return the nodes of an owner device and an agent machine, with an active session `a`."""
    laptop, crib = (
        Home(directory / name).get_state_directory("sync") for name in ("laptop", "crib")
    )
    owner = nodes.open_node(laptop)
    setup.join_fleet(
        crib, format_token(add_machine(owner.fleet_writer, "crib", MachineRole.AGENT, address))
    )
    machine = nodes.open_node(crib)
    nodes.announce_session(machine, "a")
    nodes.sync_nodes(owner, machine)
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    nodes.sync_nodes(owner, machine)
    return owner, machine


def write_routines(owner, count: int, rng: random.Random) -> list:
    """Save routines a hundred at a time, so that their ids spread over time as in real use."""
    template = nodes.build_routine("")
    entries = []
    for _ in range(count // BATCH_SIZE):
        names = (rng.randbytes(16).hex() for _ in range(BATCH_SIZE))
        batch = (replace(template, id=name, title=inputs.generate_title(rng)) for name in names)
        entries += nodes.save_routines(owner, "a", *batch)
    return entries


@contextmanager
def run_sync(home: Path, **env: str) -> Iterator[grpc.Channel]:
    environment = build_isolated_environment() | {
        "ROTA_HOME": str(home),
        "ROTA_LOG": "error",
        **env,
    }
    with subprocess.Popen([sys.executable, "-m", "rota_sync"], env=environment) as process:
        try:
            with open_blocking_channel(Home(home).get_sync_socket("owner")) as channel:
                grpc.channel_ready_future(channel).result(60)
                yield channel
        finally:
            process.terminate()


def get_remote_machine(channel: grpc.Channel) -> fleet_pb2.Machine:
    machines = FleetStub(channel).ListMachines(fleet_pb2.ListMachinesRequest()).machines
    return next(machine for machine in machines if not machine.local)


def measure_edit_latency_ms(directory: Path, rng: random.Random) -> float:
    """Return the median time from `Apply` until the remote machine lists the edit."""
    create_two_machines(directory, find_free_address())
    with run_sync(directory / "crib") as crib, run_sync(directory / "laptop") as laptop:
        wait_until(lambda: get_remote_machine(laptop).reachable)
        local_stub, remote_stub = ScheduleStub(laptop), ScheduleStub(crib)
        samples_s = []
        inputs.save_routines(local_stub, [inputs.generate_routine(rng) | {"title": "digest"}])
        # No runner is started, so a text edit would wait for its secret check to time out.
        for max_late_ms in range(MINUTE_MS, (EDIT_COUNT + 1) * MINUTE_MS, MINUTE_MS):
            change = {"routine": "digest", "put": {"max_late_ms": max_late_ms}}
            started_s = time.perf_counter()
            inputs.apply_changes(local_stub, change)
            while [
                listing.standing.newest.routine.max_late_ms
                for listing in remote_stub.ListRoutines(schedule_pb2.ListRoutinesRequest()).routines
            ] != [max_late_ms]:
                pass
            samples_s.append(time.perf_counter() - started_s)
        return statistics.median(samples_s) * 1000


def measure_first_sync_s(directory: Path, rng: random.Random) -> float:
    """Return the time from connecting until a new machine has stored and folded every entry."""
    address = find_free_address()
    with TimedProxy(address) as proxy:
        proxy.disconnect()
        write_routines(create_two_machines(directory, proxy.address)[0], ENTRY_COUNT, rng)
        crib_env = {"ROTA_MESH": address, "ROTA_MESH_ADDRESS": proxy.address}
        with run_sync(directory / "crib", **crib_env) as crib, run_sync(directory / "laptop"):
            proxy.reconnect()
            while not ((laptop := get_remote_machine(crib)).reachable and laptop.in_sync):
                time.sleep(0.01)
            return time.perf_counter() - proxy.connected_s


def measure_control_bytes(directory: Path, rng: random.Random) -> int:
    owner, machine = create_two_machines(directory)
    write_routines(owner, ENTRY_COUNT - BATCH_SIZE, rng)
    nodes.sync_nodes(owner, machine)
    sealer = nodes.get_calendar(owner, "a").cipher
    payload = sum(
        len(sealer.encrypt(entry.to_wire())) for entry in write_routines(owner, BATCH_SIZE, rng)
    )
    traffic = nodes.sync_nodes(owner, machine)
    assert len(nodes.get_calendar(machine, "a").view.routines) == ENTRY_COUNT
    return traffic.byte_count - payload


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    elapsed_ms = measure_edit_latency_ms(bench.create_directory(), bench.rng)
    yield Measurement("an edit reaches another machine", elapsed_ms, "ms", PerformanceTarget(25))
    elapsed_s = statistics.median(
        measure_first_sync_s(bench.create_directory(), bench.rng) for _ in range(FIRST_SYNC_COUNT)
    )
    yield Measurement(
        f"a first sync of {ENTRY_COUNT:,} entries", elapsed_s, "s", PerformanceTarget(1)
    )
    target = PerformanceTarget(SCALA_CONTROL_BYTES // 10, "a tenth of Scala's")
    byte_count = measure_control_bytes(bench.create_directory(), bench.rng)
    yield Measurement(
        f"control traffic to catch up on the {BATCH_SIZE} newest", byte_count, "B", target
    )
