"""Accumulates the jobs, errors and warnings of an import, for all formats."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple, TypeVar

from rota.errors import BadInputError, LimitError
from rota.model import Routine
from rota.model.limits import (
    MAX_TEXT_BYTES,
    MAX_TIMEOUT_MS,
    MIN_TIMEOUT_MS,
    validate_routine_limits,
)
from rota.recurrence import Schedule, format_iso
from rota.recurrence.rule import validate_instant_ms
from rota.text import format_duration, quote_text, truncate_to_bytes

T = TypeVar("T")

# Twice the events of a busy ten-year calendar. All routines are written in one request.
MAX_ROUTINES = 20_000
# A field dropped from more jobs than this is reported on a single line.
_MAX_LISTED_TITLES = 20
# With more invalid jobs than this, the entire file is rejected.
_MAX_ERRORS = 1_000
# Replaced by the session's name in the commands that an import suggests.
SESSION_PLACEHOLDER = "SESSION"
STDIN_ORIGIN = "-"


class CollectedJob(NamedTuple):
    """An imported routine with the metadata of its source job."""

    routine: Routine
    agent: str = ""  # the agent or user that owns the job in the source
    pause_reason: str = ""  # why it is imported paused although it is enabled in the source
    # See `ImportedJob` in schedule.proto.
    origin: str = ""
    timing: str = ""
    kept_fields: tuple[str, ...] = ()


@dataclass
class ImportCollector:
    """The options of an import, and the jobs, errors and warnings collected so far."""

    zone: str  # default for files that specify no zone
    now_ms: int
    is_zone_explicit: bool = False  # whether `zone` came from --tz
    trusted: bool = False  # whether calendar events may contain prompts and commands
    user_column: bool | None = None  # whether crontabs have a user column; None detects it
    is_installed: Callable[[str], bool] = lambda program: False
    origin: str = STDIN_ORIGIN  # identifies the current file
    on_progress: Callable[[int, int], None] = lambda done_count, total: None

    jobs: dict[str, CollectedJob] = field(default_factory=dict)  # by source
    errors: list[str] = field(default_factory=list)  # one message per invalid job
    skipped_jobs: list[str] = field(default_factory=list)  # one message per unsupported job
    next_steps: dict[str, list[str]] = field(default_factory=dict)  # instruction -> its commands
    # Sources of series that the files define completely; their absent overrides are cancelled.
    complete_series: set[str] = field(default_factory=set)
    withheld_actions: set[str] = field(default_factory=set)  # sources whose action needs --yes
    _dropped_fields: dict[str, list[str]] = field(default_factory=dict)  # description -> job titles

    def iter_with_progress(self, jobs: Sequence[T]) -> Iterator[T]:
        """Yield `jobs` and report progress. Raise LimitError above `MAX_ROUTINES` in total."""
        if len(self.jobs) + len(jobs) > MAX_ROUTINES:
            raise LimitError(
                f"The import has {len(self.jobs) + len(jobs):,} jobs; the limit is "
                f"{MAX_ROUTINES:,} routines. Import it in parts."
            )
        for done_count, job in enumerate(jobs, start=1):
            yield job
            self.on_progress(done_count, len(jobs))

    @contextmanager
    def capture_errors(self, title: str) -> Iterator[None]:
        """Record a BadInputError under `title` and continue, so all errors are reported."""
        try:
            yield
        except BadInputError as error:
            self.errors.append(f"{_quote_title(title)}: {error}")
            if len(self.errors) > _MAX_ERRORS:
                raise LimitError(
                    f"Over {_MAX_ERRORS:,} jobs cannot be read. The first: {self.errors[0]}"
                ) from None

    def add(
        self,
        routine: Routine,
        *,
        agent: str = "",
        pause_reason: str = "",
        timing: str = "",
        kept_fields: tuple[str, ...] = (),
    ) -> None:
        if routine.source in self.withheld_actions:
            kept_fields = (*kept_fields, "action", "checks", "brief", "report")
        routine = self._fit_to_limits(routine)
        if pause_reason:
            pause_note = " It arrives paused." if routine.enabled else ""
            self.record_dropped(routine.title, pause_reason + pause_note)
            pause_reason = pause_reason if routine.enabled else ""
            routine = replace(routine, enabled=False)
        validate_routine_limits(routine)
        job = CollectedJob(routine, agent, pause_reason, self.origin, timing, kept_fields)
        existing_job = self.jobs.setdefault(routine.source, job)
        if existing_job.routine != routine:
            raise BadInputError(f"Another job has its id, {routine.source}. Give each its own.")

    def _fit_to_limits(self, routine: Routine) -> Routine:
        """Truncate descriptive fields and clamp the timeout. Actions are never truncated."""
        title = " ".join(routine.title.split()) or "Untitled"
        texts = {"title": title, "description": routine.description, "location": routine.location}
        for name, text in texts.items():
            texts[name] = truncate_to_bytes(text, MAX_TEXT_BYTES[name])
            if len(texts[name]) < len(text):
                self.record_dropped(
                    title, f"the end of the {name}, past {MAX_TEXT_BYTES[name]:,} bytes"
                )
        timeout_ms = min(max(routine.timeout_ms, MIN_TIMEOUT_MS), MAX_TIMEOUT_MS)
        if timeout_ms != routine.timeout_ms:
            self.record_dropped(title, f"the timeout, which becomes {format_duration(timeout_ms)}")
        if any(
            not text.isascii() and _has_surrogates(text)
            for text in (
                routine.prompt,
                routine.run,
                routine.notify,
                routine.source,
                routine.lock_group,
                *routine.checks,
            )
        ):
            raise BadInputError("Its text contains a lone UTF-16 surrogate. Remove it.")
        return replace(
            routine,
            title=texts["title"],
            description=texts["description"],
            location=texts["location"],
            timeout_ms=timeout_ms,
        )

    def record_dropped(self, title: str, description: str) -> None:
        self._dropped_fields.setdefault(description, []).append(title)

    def record_skipped(self, title: str, reason: str) -> None:
        self.skipped_jobs.append(f"{_quote_title(title)} is left out: {reason}")

    def add_next_step(self, description: str, *commands: str) -> None:
        self.next_steps.setdefault(description, []).extend(commands)

    @property
    def dropped(self) -> list[str]:
        """Messages for skipped jobs and dropped fields, one per job or commonly dropped field."""
        by_job: dict[str, list[str]] = {}
        lines = list(self.skipped_jobs)
        for description, titles in self._dropped_fields.items():
            if len(titles) > _MAX_LISTED_TITLES:
                lines.append(
                    f"{_quote_title(titles[0])} and {len(titles) - 1:,} more: {description}"
                )
            elif description.endswith("."):
                lines += [f"{_quote_title(title)}: {description}" for title in titles]
            else:
                for title in dict.fromkeys(titles):
                    by_job.setdefault(title, []).append(description)
        return lines + [
            f"{_quote_title(title)}: {', '.join(description)}"
            for title, description in by_job.items()
        ]

    def check_next_run(
        self,
        schedule: Schedule,
        stored_ms: int | None,
        *,
        source_has_zone: bool,
        tolerance_ms: int = 0,
    ) -> str:
        """Return why `stored_ms`, the source's next run, is not in `schedule`, or "" if it is.

        If neither the source nor --tz gave the zone, a mismatch raises BadInputError instead.
        """
        if stored_ms is None:
            if not (source_has_zone or self.is_zone_explicit):
                self.record_assumed_zone()
            return ""
        # Starts at the epoch, because `stored_ms` may be in the past.
        unbounded_schedule = Schedule(0, schedule.zone, tuple(schedule.explicit_rules))
        due_ms = unbounded_schedule.find_last_occurrence(validate_instant_ms(stored_ms))
        if due_ms is not None and stored_ms - due_ms < tolerance_ms + 1000:
            return ""
        message = (
            f"The source would next run it at {format_iso(stored_ms, 'UTC')}, which is not one "
            f"of its times in {schedule.zone}."
        )
        if source_has_zone or self.is_zone_explicit:
            return f"{message} Check its times."
        raise BadInputError(f"{message} The file names no zone: give the source's with --tz.")

    def record_assumed_zone(self) -> None:
        if not self.is_zone_explicit:
            self.add_next_step(
                f"Times without a zone were read in {self.zone}. If that is wrong, give --tz."
            )


def _quote_title(title: str) -> str:
    return quote_text(title, 60)


def _has_surrogates(text: str) -> bool:
    return text.encode(errors="ignore").decode() != text


def build_source_key(system: str, job_id: str) -> str:
    """Return the `source` for `job_id`. An id over 100 characters is replaced by its hash."""
    return f"{system}:{job_id}" if len(job_id) <= 100 else compute_fingerprint(system, job_id)


def is_fingerprint(source: str) -> bool:
    return source.partition(":")[2].startswith("#")


def compute_fingerprint(system: str, *content: str) -> str:
    """Return the `source` for a job without an id: a hash of its `content`."""
    return f"{system}:#{sha256(repr(content).encode()).hexdigest()[:20]}"
