"""The runner's external dependencies and configuration. Tests and the simulation pass fakes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rota_runner.agents import Agent
from rota_runner.app.modes import ContinuousMode, RunnerMode
from rota_runner.cages import Cage
from rota_runner.calendar_publisher import CalendarWriter
from rota_runner.execution.actions import BriefSource
from rota_runner.notifications.sender import SenderFactory
from rota_runner.runtime.clock import WallClock
from rota_runner.store.setups import SessionSetup

CageAndAgentFactory = Callable[[SessionSetup], tuple[Cage, Agent]]


class SyncApi(CalendarWriter, BriefSource, Protocol):
    """The calls to sync that the runner's components make."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunnerDependencies:
    """The objects that outlive a `Runner`, which is rebuilt after a storage fault."""

    state_directory: Path
    clock: WallClock
    sync: SyncApi
    build_cage_and_agent: CageAndAgentFactory
    open_sender: SenderFactory
    console_url: str = ""
    mode: RunnerMode = field(default_factory=ContinuousMode)
