"""Temporal's dev server on loopback, with a SQLite file, and one worker in a process of its own."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from typing import Self

import psutil
from temporalio import client

from bench.harness import BenchmarkContext, list_process_tree
from bench.peers import DAY_S, Job, PeerNotInstalledError, Scheduler
from bench.peers.temporal_worker import QUEUE, RunCommand
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

CONCURRENT_CALLS = 4


class Temporal(Scheduler):
    name = "Temporal"
    # A schedule counts from when its own workflow first runs, which is after it was stored.
    lead_time_s = 20
    cooldown_s = 30

    def __init__(self, bench: BenchmarkContext) -> None:
        self.directory, self._state_directory = bench.create_directory(), bench.create_directory()
        if not (program := shutil.which("temporal")):
            raise PeerNotInstalledError("`temporal` is not on PATH (conda-forge: temporalio-cli)")
        self._program, self._pids = program, []

    def __enter__(self) -> Self:
        address = find_free_address()
        host, port = address.split(":")
        with ExitStack() as self._stack:
            self._run = self._stack.enter_context(asyncio.Runner()).run
            self._start_process(
                *(self._program, "server", "start-dev", "--headless", "--ip", host, "--port", port),
                *(
                    "--db-filename",
                    str(self._state_directory / "temporal.db"),
                    "--log-level",
                    "never",
                ),
            )
            self._client = wait_until(lambda: self._run(_try_connect(address)), "Temporal's server")
            worker = self._start_process(
                sys.executable, "-m", "bench.peers.temporal_worker", address
            )
            worker.stdout.readline()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, job: Job) -> None:
        self._run(self._create_schedule(job))

    def add_all(self, jobs: list[Job]) -> None:
        async def create_partition(first: int) -> None:
            for job in jobs[first::CONCURRENT_CALLS]:
                await self._create_schedule(job)

        async def create_all() -> None:
            await asyncio.gather(*map(create_partition, range(CONCURRENT_CALLS)))

        self._run(create_all())

    async def _create_schedule(self, job: Job) -> None:
        daily = client.ScheduleIntervalSpec(timedelta(days=1), timedelta(seconds=job.due_s % DAY_S))
        schedule = client.Schedule(
            client.ScheduleActionStartWorkflow(
                RunCommand.run, job.command, id=job.name, task_queue=QUEUE
            ),
            client.ScheduleSpec(intervals=[daily], start_at=job.due),
        )
        await self._client.create_schedule(job.name, schedule)

    def list_processes(self) -> list[psutil.Process]:
        return list_process_tree(*self._pids)

    def _start_process(self, *argv: str) -> subprocess.Popen:
        # Disables the server's update check, which would make a network request.
        env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        process = self._stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, env=env))
        self._stack.callback(process.kill)
        self._pids.append(process.pid)
        return process


async def _try_connect(address: str) -> client.Client | None:
    try:
        return await client.Client.connect(address)
    except RuntimeError:
        return None
