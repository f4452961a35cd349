"""Start time, memory, disk and latency of twenty sessions after a week, and after a year.

Each history is signed into the real stores, and the real services are then started on it. Every
session has a five-minute check that wakes it four times a day, and a daily digest. It adds two
reminders a week, has one incident and its recovery a week, and the owner edits a routine weekly.
Nothing is ever dismissed.
"""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace

import psutil

from bench.harness import (
    MIB,
    BenchmarkContext,
    Measurement,
    get_memory_mib,
    measure_elapsed_ms,
    measure_median_ms,
)
from rota.calendar.entries import builders
from rota.host.clock import get_now_ms
from rota.host.paths import Home
from rota.model import Notice, NoticeKind, Outcome, Routine, Run
from rota.model.run import compute_run_id
from rota.recurrence.parsing.parser import parse_schedule
from rota.units import DAY_MS, HOUR_MS, MINUTE_MS
from rota.v1 import live_pb2, owner_pb2, schedule_pb2
from rota_runner.store import retention
from rota_runner.store.conversations import ConversationMessage, ConversationRepository
from rota_runner.store.database import Database
from rota_runner.store.ledger import LedgerEntry, LedgerStage, RunLedger
from rota_runner.store.setups import SessionSetup, SetupRepository
from rota_sync import setup
from rota_sync.crypto.key_derivation import generate_mnemonic
from tests.support import nodes
from tests.support.machine import Machine

SESSION_NAMES = [f"session{index}" for index in range(20)]
REPLY = "Three new issues came in, and I have labelled them. " * 10
# More than the ledger keeps, so that its own retention decides what is left.
LEDGER_DAYS = 100


def build_routine(id_: str, when: str, at_ms: int, **fields) -> Routine:
    schedule = parse_schedule(when, zone="UTC", now_ms=at_ms)
    return Routine(id=id_, title=id_, schedule=schedule, **fields)


def build_run(routine_id: str, due_ms: int, *, woke: bool, count: int = 1) -> Run:
    return Run(
        id=compute_run_id(routine_id, due_ms),
        routine=routine_id,
        due_ms=due_ms,
        started_ms=due_ms,
        ended_ms=due_ms + 400,
        outcome=Outcome.OK if woke else Outcome.UNCHANGED,
        reason="the agent replied" if woke else "the checks' output is unchanged",
        woke=woke,
        cost_usd=0.04 if woke else 0.0,
        result=REPLY[:200] * woke,
        count=count,
    )


def generate_wakes(name: str, day_ms: int) -> Iterator[Run]:
    yield build_run(f"{name}-digest", day_ms + 8 * HOUR_MS, woke=True)
    for hour in 3, 9, 15, 21:
        yield build_run(f"{name}-watch", day_ms + hour * HOUR_MS + 1, woke=True)


def write_week(node, name: str, week_ms: int) -> None:
    calendar = nodes.get_calendar(node, name)
    recurring = [
        build_routine(f"{name}-watch", "every 5m", week_ms, prompt="Triage.", checks=("true",)),
        build_routine(f"{name}-digest", "daily at 08:00", week_ms, prompt=f"Sum up. {week_ms}"),
    ]
    signer = node.keyring.create_owner_signer(calendar)
    edited_routines = recurring[1:] if calendar.view.routines else recurring
    owner_entries = [
        signer.sign(builders.build_put(item, calendar.anchors), week_ms) for item in edited_routines
    ]
    node.replica.append_entries({calendar: owner_entries})

    signer, entries = node.keyring.create_session_signer(calendar), []
    for day in range(7):
        day_ms = week_ms + day * DAY_MS
        runs = [*generate_wakes(name, day_ms)]
        runs += (
            build_run(f"{name}-watch", day_ms + h * HOUR_MS, woke=False, count=12)
            for h in range(24)
        )
        if day in (1, 4):
            reminder = build_routine(
                f"{name}-call-{day_ms}", "in 2h", day_ms, notify="Call the bank."
            )
            entries.append(signer.sign(builders.build_put(reminder, calendar.anchors), day_ms))
            runs.append(
                replace(build_run(reminder.id, day_ms + 2 * HOUR_MS, woke=True), woke=False)
            )
        if kind := {2: NoticeKind.FAILING, 3: NoticeKind.RECOVERED}.get(day):
            notice = Notice(
                id=compute_run_id(name, day_ms), kind=kind, at_ms=day_ms, title=name, text=REPLY
            )
            entries.append(signer.sign(builders.build_incident(notice), day_ms))
        entries += (
            signer.sign(builders.build_run_summary(item, calendar.id), item.ended_ms)
            for item in runs
        )
    node.replica.append_entries({calendar: entries})


def write_calendars(home: Home, names: list[str], weeks: int, today_ms: int) -> int:
    first_ms = today_ms - weeks * 7 * DAY_MS
    setup.set_up_owner_device(home.get_state_directory("sync"), generate_mnemonic(), name="laptop")
    node = nodes.open_node(home.get_state_directory("sync"), lambda: first_ms)
    for name in names:
        nodes.add_session(node, name, cage="none")
    for week_ms in range(first_ms, today_ms, 7 * DAY_MS):
        for name in names:
            write_week(node, name, week_ms)
    node.store.close()
    return node.store.last_seq


async def write_ledger(machine: Machine, names: list[str], days: int, today_ms: int) -> None:
    database = Database(machine.home.get_state_directory("runner"), lambda _: None)
    ledger, conversations = RunLedger(database), ConversationRepository(database)
    for day_ms in range(today_ms - days * DAY_MS, today_ms, DAY_MS):
        for name in names:
            due_times_ms = range(day_ms, day_ms + DAY_MS, 5 * MINUTE_MS)
            checks = (build_run(f"{name}-watch", due_ms, woke=False) for due_ms in due_times_ms)
            for run in [*checks, *generate_wakes(name, day_ms)]:
                series_key = run.routine
                entry = LedgerEntry(
                    session=name,
                    series_key=series_key,
                    title=series_key,
                    stage=LedgerStage.ENDED,
                    run=run,
                )
                ledger.claim(entry)
                if run.woke:
                    ledger.save_texts(entry, diff=REPLY, reply=REPLY)
                    conversations.add(name, ConversationMessage(run.due_ms, "routine", REPLY))
                    conversations.add(name, ConversationMessage(run.due_ms, "agent", REPLY))
    for name in names:
        agent = {"agent": "command", "agent_command": "cat", "cage": "none"}
        SetupRepository(database).save(
            SessionSetup(
                name=name, working_directory=str(machine.directory), added_ms=get_now_ms(), **agent
            )
        )
        retention.prune_session(database, name, get_now_ms())
    database.commit()
    database.close()


def measure_first_peer_stall_ms(home: Home) -> float:
    node, longest_s, has_more = nodes.open_node(home.get_state_directory("sync")), 0.0, True
    while has_more:
        started_s = time.process_time()
        has_more = node.replicator.index_next_batch()
        longest_s = max(longest_s, time.process_time() - started_s)
    node.store.close()
    return longest_s * 1000


def measure_costs(machine: Machine, name: str) -> Iterator[Measurement]:
    machine.start().stop()
    yield Measurement("rota up, until ready", measure_elapsed_ms(machine.start), "ms")
    for service in "sync", "runner":
        process = psutil.Process(machine.get_pids()[service])
        yield Measurement(f"memory of {service} (PSS)", get_memory_mib([process]), "MiB")
        size = sum(
            path.stat().st_size for path in machine.home.get_state_directory(service).glob("*.db*")
        )
        yield Measurement(f"disk of {service}", size / MIB, "MiB")

    schedule, owner, titles = machine.schedule, machine.owner, iter(range(1000))
    digest = schedule_pb2.RoutineName(routine=f"{name}-digest")
    calls = {
        "add": lambda: machine.add_routine(name, f"new {next(titles)}", prompt="Look."),
        "list": lambda: schedule.ListRoutines(schedule_pb2.ListRoutinesRequest()),
        "show": lambda: schedule.GetRoutine(digest),
        "history": lambda: schedule.GetHistory(digest),
        "runs": lambda: machine.list_runs(limit=50),
        "conversation": lambda: owner.GetConversation(live_pb2.ConversationRequest(session=name)),
        "inbox": machine.list_notices,
        "health": lambda: owner.GetHealth(owner_pb2.GetHealthRequest()),
        "brief": lambda: owner.GetBrief(owner_pb2.GetBriefRequest()),
        "a week's agenda": lambda: schedule.GetAgenda(schedule_pb2.GetAgendaRequest(days=7)),
    }
    for call, operation in calls.items():
        yield Measurement(f"gRPC {call}", measure_median_ms(operation, 3), "ms")
    machine.stop()
    stall_ms = measure_first_peer_stall_ms(machine.home)
    yield Measurement("the longest stall by a first peer", stall_ms, "ms")


def write_history(machine: Machine, weeks: int) -> int:
    """Write `weeks` of history into a machine that has never run, and return its entry count."""
    today_ms = get_now_ms() // DAY_MS * DAY_MS
    entries = write_calendars(machine.home, SESSION_NAMES, weeks, today_ms)
    asyncio.run(write_ledger(machine, SESSION_NAMES, min(LEDGER_DAYS, 7 * weeks), today_ms))
    return entries


def measure_after_weeks(
    bench: BenchmarkContext, label: str, week_count: int
) -> Iterator[Measurement]:
    machine = bench.create_machine()
    yield Measurement(f"after {label}: entries", write_history(machine, week_count))
    try:
        for measurement in measure_costs(machine, bench.rng.choice(SESSION_NAMES)):
            yield replace(measurement, name=f"after {label}: {measurement.name}")
    finally:
        machine.stop()


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    yield from measure_after_weeks(bench, "a week", 1)
    yield from measure_after_weeks(bench, "a year", 52)
