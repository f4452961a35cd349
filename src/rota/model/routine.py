"""Routine value types. protos/rota/v1/routine.proto describes each field."""

from dataclasses import dataclass
from enum import StrEnum

from rota.action import Action, get_action
from rota.recurrence import Schedule
from rota.units import MINUTE_MS

DEFAULT_MAX_COST_USD = 1.0
DEFAULT_TIMEOUT_MS = 10 * MINUTE_MS


class MissedRunPolicy(StrEnum):
    """Which missed occurrences run after downtime."""

    LATEST = "latest"
    SKIP = "skip"
    ALL = "all"


class ReportMode(StrEnum):
    """When a run's result is sent to the owner."""

    ALWAYS = "always"
    FAILURE = "failure"
    NEVER = "never"


def get_default_report(run: str) -> ReportMode:
    """Return the default `report` mode: a command's output is sent only on failure."""
    return ReportMode.FAILURE if run else ReportMode.ALWAYS


class Author(StrEnum):
    OWNER = "owner"
    SESSION = "session"


@dataclass(frozen=True, slots=True, kw_only=True)
class Routine:
    id: str = ""
    title: str
    schedule: Schedule
    prompt: str = ""
    run: str = ""
    notify: str = ""
    checks: tuple[str, ...] = ()
    enabled: bool = True
    max_cost_usd: float = DEFAULT_MAX_COST_USD
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    missed: MissedRunPolicy = MissedRunPolicy.LATEST
    max_late_ms: int = 0
    lock_group: str = ""
    report: ReportMode = ReportMode.ALWAYS
    fresh: bool = False
    model: str = ""
    brief: bool = False
    description: str = ""
    location: str = ""
    attendees: tuple[str, ...] = ()
    duration_ms: int = 0
    all_day: bool = False
    remind_min: tuple[int, ...] = ()
    include_stderr: bool = False
    source: str = ""
    import_state: str = ""
    removed: bool = False

    @property
    def action(self) -> Action:
        return get_action(self)

    @property
    def has_commands(self) -> bool:
        return bool(self.run or self.checks)


@dataclass(frozen=True, slots=True, kw_only=True)
class Version:
    """The routine written by one entry. If `invalid` is set, it has only the readable fields."""

    id: str
    author: Author
    written_ms: int
    routine: Routine
    invalid: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class RoutineState:
    """A routine's latest version, with its pause and approval state."""

    newest: Version
    paused_by_owner: bool = False
    commands_approved: bool = False
    resumed_ms: int = 0

    @property
    def routine(self) -> Routine:
        return self.newest.routine

    def observes_quiet_hours(self, action: Action) -> bool:
        """Return whether quiet hours defer `action`. Only the owner's messages are exempt."""
        return not (action is Action.NOTIFY and self.newest.author is Author.OWNER)

    @property
    def enabled(self) -> bool:
        return self.routine.enabled and not (
            self.paused_by_owner or self.routine.removed or self.newest.invalid
        )
