"""APScheduler 3 in this process: its SQLite store, its ten threads, and no misfire limit."""

from typing import Self

import psutil
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from bench.harness import BenchmarkContext
from bench.peers import Job, Scheduler, run_command


class APScheduler(Scheduler):
    name = "APScheduler"

    def __init__(self, bench: BenchmarkContext) -> None:
        self.directory = bench.create_directory()
        self._scheduler = BackgroundScheduler(
            jobstores={
                "default": SQLAlchemyJobStore(f"sqlite:///{bench.create_directory()}/jobs.db")
            },
            # By default it drops whatever is over a second late.
            job_defaults={"misfire_grace_time": None},
            timezone="UTC",
        )

    def __enter__(self) -> Self:
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._scheduler.shutdown()

    def add(self, job: Job) -> None:
        self._scheduler.add_job(
            run_command, "interval", [job.command], id=job.name, days=1, start_date=job.due
        )

    def add_all(self, jobs: list[Job]) -> None:
        self._scheduler.pause()
        super().add_all(jobs)
        self._scheduler.resume()

    def list_processes(self) -> list[psutil.Process]:
        return [psutil.Process()]
