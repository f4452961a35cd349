"""Rota itself: a whole `rota up`, console included, with one session."""

from typing import Self

import psutil

from bench import inputs
from bench.harness import BenchmarkContext, list_process_tree
from bench.peers import Job, Scheduler

SESSION = "bench"


class Rota(Scheduler):
    name = "Rota"
    # Notices of a session's changes are debounced by a few seconds.
    cooldown_s = 5

    def __init__(self, bench: BenchmarkContext, cage: str = "none") -> None:
        self.machine, self.directory, self._cage = (
            bench.create_machine(console=True),
            bench.create_directory(),
            cage,
        )

    def __enter__(self) -> Self:
        self.machine.start()
        try:
            self.machine.add_session(SESSION, folder=self.directory, cage=self._cage)
            self._toolgate = self.machine.as_session(SESSION)
        except BaseException:
            self.machine.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.machine.stop()

    def add(self, job: Job) -> None:
        inputs.save_routines(self._toolgate, [_build_draft(job)])

    def add_all(self, jobs: list[Job]) -> None:
        # The owner's write also approves the commands for running without a cage.
        inputs.save_routines(self.machine.schedule, map(_build_draft, jobs), SESSION)

    def list_processes(self) -> list[psutil.Process]:
        return list_process_tree(self.machine.process.pid)


def _build_draft(job: Job) -> dict:
    when = f"DTSTART:{job.due:%Y%m%dT%H%M%S}Z RRULE:FREQ=DAILY"
    return {"title": job.name, "when": when, "zone": "UTC", "run": job.command}
