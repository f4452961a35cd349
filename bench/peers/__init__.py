"""A common interface to Rota and its peers, so that each runs an identical workload."""

import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import psutil

DAY_S = 86_400


@dataclass(frozen=True)
class Job:
    """A shell command that is due every day, for the first time at `due_s`."""

    name: str
    due_s: int
    command: str

    @property
    def due(self) -> datetime:
        return datetime.fromtimestamp(self.due_s, UTC)


class PeerNotInstalledError(Exception):
    """The peer is not installed. The message names the missing program."""


class Scheduler(ABC):
    """A scheduler with a durable job store. It runs while entered as a context manager."""

    name: str
    directory: Path
    lead_time_s = 1
    """Seconds before their due time by which 1,000 jobs must have been stored."""
    cooldown_s = 0
    """Seconds for which background work may continue after jobs are stored."""

    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def add(self, job: Job) -> None:
        """Store `job` through the interface that an agent would use."""

    def add_all(self, jobs: list[Job]) -> None:
        """Store `jobs` through the scheduler's fastest interface."""
        for job in jobs:
            self.add(job)

    @abstractmethod
    def list_processes(self) -> list[psutil.Process]: ...


def run_command(command: str) -> str:
    """Run `command` in a shell and return its output, as Rota does for a routine."""
    return subprocess.run(
        ["/bin/sh", "-c", command], capture_output=True, check=True
    ).stdout.decode()
