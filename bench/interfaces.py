"""Latency of each feature through gRPC, the CLI and MCP, with 20 and with 10,000 routines.

A command's time is of its whole process. The others are round trips on an open connection.
"""

import asyncio
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from mcp import Client, StdioServerParameters

from bench import inputs
from bench.harness import (
    BenchmarkContext,
    Measurement,
    PerformanceTarget,
    list_process_tree,
    measure_elapsed_ms,
    measure_median_ms,
    wait_until_idle,
)
from rota.v1 import live_pb2, owner_pb2, schedule_pb2
from tests.support.machine import ROTA, Machine

SMALL_SIZE, LARGE_SIZE = 20, 10_000
SESSION = "work"
CALL_COUNT, COMMAND_COUNT, PAIR_COUNT = 30, 3, 20
# Slow calls are repeated less often.
TIME_LIMIT_S = 1.0

Operations = dict[str, Callable[[], object]]


def build_grpc_operations(bench: BenchmarkContext, machine: Machine, routine: str) -> Operations:
    schedule, owner = machine.schedule, machine.owner
    name = schedule_pb2.RoutineName(routine=routine)
    week_request = schedule_pb2.GetAgendaRequest(from_day=inputs.DISTANT_DAY, days=7)

    def edit_routine() -> schedule_pb2.ApplyResponse:
        return inputs.apply_changes(
            schedule, {"routine": routine, "put": {"title": inputs.generate_title(bench.rng)}}
        )

    return {
        "list": lambda: schedule.ListRoutines(schedule_pb2.ListRoutinesRequest()),
        "show": lambda: schedule.GetRoutine(name),
        "history": lambda: schedule.GetHistory(name),
        "a week's agenda": lambda: schedule.GetAgenda(week_request),
        "edit": edit_routine,
        "edit and undo": lambda: schedule.Undo(
            schedule_pb2.UndoRequest(token=edit_routine().results[0].undo)
        ),
        "run now, to its end": lambda: machine.run_now(routine),
        "try the checks": lambda: owner.TryChecks(name),
        "runs": lambda: machine.list_runs(limit=50),
        "say, to an agent that echoes": lambda: owner.Say(
            live_pb2.SayRequest(session=SESSION, text=inputs.generate_words(bench.rng, 20))
        ),
        "inbox": machine.list_notices,
        "health": lambda: owner.GetHealth(owner_pb2.GetHealthRequest()),
        "brief": lambda: owner.GetBrief(owner_pb2.GetBriefRequest()),
    }


def build_cli_operations(bench: BenchmarkContext, machine: Machine, routine: str) -> Operations:
    def add_routine() -> None:
        draft = inputs.generate_routine(bench.rng)
        machine.run_cli("add", draft["title"], "--when", draft["when"], "--prompt", draft["prompt"])

    lines = ("list", "list --json", "today", "runs", "inbox", "health", "brief", "log", "tick")
    return {
        **{line: partial(machine.run_cli, *line.split()) for line in lines},
        **{name: partial(machine.run_cli, name, routine) for name in ("show", "history", "run")},
        "when": partial(machine.run_cli, "when", inputs.generate_rule(bench.rng)),
        "backup": lambda: machine.run_cli("backup", bench.create_directory() / "backup"),
        "add": add_routine,
    }


def measure_mcp(
    bench: BenchmarkContext, machine: Machine, routine: str, size: int
) -> Iterator[Measurement]:
    def build_add_arguments() -> dict:
        return inputs.generate_routine(bench.rng) | {"action": "add", "checks": ["ls"]}

    actions = {
        "list": lambda: {"action": "list"},
        "show": lambda: {"action": "show", "routine": routine},
        "add": build_add_arguments,
    }

    async def call_actions() -> dict[str, float]:
        program = StdioServerParameters(command=ROTA, args=["mcp", "-s", SESSION], env=machine.env)
        started_s = time.perf_counter()
        async with Client(program) as client:
            await client.list_tools()
            elapsed_s = {"start": time.perf_counter() - started_s}
            for name, arguments in actions.items():
                samples_s = []
                while len(samples_s) < CALL_COUNT and sum(samples_s) < TIME_LIMIT_S:
                    started_s = time.perf_counter()
                    response = await client.call_tool("schedule", arguments())
                    samples_s.append(time.perf_counter() - started_s)
                    assert not response.is_error, response.content
                elapsed_s[name] = statistics.median(samples_s)
        return elapsed_s

    for name, elapsed_s in asyncio.run(call_actions()).items():
        yield Measurement(f"MCP, {size:,} routines: {name}", elapsed_s * 1000, "ms")


def measure_interfaces(
    bench: BenchmarkContext, machine: Machine, routine: str, size: int
) -> Iterator[Measurement]:
    wait_until_idle(list_process_tree(machine.process.pid))
    for name, operation in build_grpc_operations(bench, machine, routine).items():
        elapsed_ms = measure_median_ms(operation, CALL_COUNT, time_limit_s=TIME_LIMIT_S)
        yield Measurement(f"gRPC, {size:,} routines: {name}", elapsed_ms, "ms")
    for name, operation in build_cli_operations(bench, machine, routine).items():
        elapsed_ms = measure_median_ms(operation, COMMAND_COUNT, time_limit_s=TIME_LIMIT_S)
        yield Measurement(f"CLI, {size:,} routines: rota {name}", elapsed_ms, "ms")
    yield from measure_mcp(bench, machine, routine, size)


def measure_list_startup(machine: Machine) -> Iterator[Measurement]:
    import_grpc = partial(subprocess.run, [sys.executable, "-c", "import grpc"], check=True)
    pairs = [
        (measure_elapsed_ms(import_grpc), measure_elapsed_ms(partial(machine.run_cli, "list")))
        for _ in range(PAIR_COUNT)
    ]
    import_ms, list_ms = map(statistics.median, zip(*pairs, strict=True))
    yield Measurement('python -c "import grpc"', import_ms, "ms")
    yield Measurement(
        f"rota list of {SMALL_SIZE}",
        list_ms,
        "ms",
        PerformanceTarget(3 * import_ms, "three times that"),
    )


def measure_large_write(
    bench: BenchmarkContext, machine: Machine, routine: str
) -> Iterator[Measurement]:
    drafts = [inputs.generate_routine(bench.rng) for _ in range(LARGE_SIZE - SMALL_SIZE)]
    get_routine = partial(machine.schedule.GetRoutine, schedule_pb2.RoutineName(routine=routine))
    written = threading.Event()

    def measure_longest_wait_ms() -> float:
        longest_ms = 0.0
        while not written.wait(0.02):
            longest_ms = max(longest_ms, measure_elapsed_ms(get_routine))
        return longest_ms

    with ThreadPoolExecutor(1) as pool:
        longest_wait = pool.submit(measure_longest_wait_ms)
        try:
            elapsed_ms = measure_elapsed_ms(partial(inputs.save_routines, machine.schedule, drafts))
        finally:
            written.set()
    yield Measurement(f"gRPC: one write of {len(drafts):,} routines", elapsed_ms, "ms")
    yield Measurement(
        "gRPC: the longest wait of another caller meanwhile", longest_wait.result(), "ms"
    )


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    with bench.create_machine() as machine:
        machine.add_session(SESSION)
        command = inputs.generate_routine(bench.rng) | {"prompt": "", "run": "true"}
        drafts = [inputs.generate_routine(bench.rng) for _ in range(SMALL_SIZE - 1)]
        routine, *_ = inputs.save_routines(
            machine.schedule, [command | {"checks": {"values": ["ls"]}}, *drafts]
        )
        yield from measure_list_startup(machine)
        yield from measure_interfaces(bench, machine, routine, SMALL_SIZE)
        yield from measure_large_write(bench, machine, routine)
        yield from measure_interfaces(bench, machine, routine, LARGE_SIZE)
        machine.stop()
        yield Measurement(
            f"rota up with {LARGE_SIZE:,} routines, until ready",
            measure_elapsed_ms(machine.start),
            "ms",
        )
    machine = bench.create_machine()
    try:
        yield Measurement(
            "rota up for the first time, until ready", measure_elapsed_ms(machine.start), "ms"
        )
    finally:
        machine.stop()
