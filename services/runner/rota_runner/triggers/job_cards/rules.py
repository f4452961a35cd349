"""Pure functions that select the due job cards."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from rota.serialization import Key
from rota.text import to_single_line
from rota.units import HOUR_MS

# Delays after the first, the second and each later attempt.
RETRY_DELAYS_MS = (HOUR_MS, 6 * HOUR_MS, 24 * HOUR_MS)
MAX_JOB_AGE_MS = 7 * 24 * HOUR_MS
MAX_RUNS_PER_DAY = 24
MAX_NAMED_IN_PROMPT = 50

_FRONT_MATTER = re.compile(r"\A---[ \t]*\r?\n(.*?)(?:^---|\Z)", re.DOTALL | re.MULTILINE)
_LOW_PRIORITY = re.compile(r"""^priority:[ \t]*["']?low["']?[ \t\r]*(?:#.*)?$""", re.MULTILINE)
_CONNECTOR = re.compile(
    r"""^connector:[ \t]*+(?!(?:null|~|""|'')?[ \t\r]*(?:#.*)?$)""", re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class JobCard:
    """A card in the working tree."""

    hash: str
    is_committed: bool
    should_wake: bool
    """False for a low-priority or connector card, which is only listed in other cards' wakes."""


@dataclass(frozen=True, slots=True)
class Job:
    """The retry state of one card."""

    first_seen_ms: Annotated[int, Key("first_seen_ms")]
    hash: Annotated[str, Key("hash")]
    attempt_count: Annotated[int, Key("attempts")] = 0
    next_ms: Annotated[int, Key("next_ms")] = 0
    is_stalled: Annotated[bool, Key("given_up")] = False


@dataclass(frozen=True, slots=True)
class JobCheckState:
    """The contents of a session's job state file."""

    day: Annotated[str, Key("day")] = ""
    runs_today: Annotated[int, Key("runs_today")] = 0
    jobs: Annotated[Mapping[str, Job], Key("jobs")] = field(default_factory=dict)


def should_card_wake(text: str) -> bool:
    front_matter = _FRONT_MATTER.match(text)
    return not (
        front_matter
        and (_LOW_PRIORITY.search(front_matter[1]) or _CONNECTOR.search(front_matter[1]))
    )


def reconcile_jobs(
    state: JobCheckState, cards: Mapping[str, JobCard], now_ms: int
) -> JobCheckState:
    """Add new and edited `cards`, drop deleted ones, and mark jobs past MAX_JOB_AGE_MS stalled."""
    jobs = {}
    for name, card in cards.items():
        job = state.jobs.get(name)
        if card.is_committed and card.should_wake and (job is None or job.hash != card.hash):
            # An edit makes the job due again, but preserves `first_seen_ms`.
            job = Job(job.first_seen_ms if job else now_ms, card.hash)
        if job and (card.should_wake or not card.is_committed):
            jobs[name] = replace(job, is_stalled=now_ms - job.first_seen_ms >= MAX_JOB_AGE_MS)
    return replace(state, jobs=jobs)


def list_due_jobs(state: JobCheckState, cards: Mapping[str, JobCard], now_ms: int) -> list[str]:
    return sorted(
        name
        for name, job in state.jobs.items()
        if cards[name].is_committed
        and not job.is_stalled
        and not 0 < job.next_ms - now_ms <= RETRY_DELAYS_MS[-1]
    )


def list_stalled_jobs(state: JobCheckState) -> list[str]:
    return sorted(name for name, job in state.jobs.items() if job.is_stalled)


def get_run_count(state: JobCheckState, day: str) -> int:
    return state.runs_today if state.day == day else 0


def record_attempt(
    state: JobCheckState, due_names: Sequence[str], day: str, now_ms: int
) -> JobCheckState:
    """Return `state` with one more run on `day` and one more attempt for each of `due_names`."""
    jobs = dict(state.jobs)
    for name in due_names:
        attempts = jobs[name].attempt_count
        next_ms = now_ms + RETRY_DELAYS_MS[min(attempts, len(RETRY_DELAYS_MS) - 1)]
        jobs[name] = replace(jobs[name], attempt_count=attempts + 1, next_ms=next_ms)
    return JobCheckState(day, get_run_count(state, day) + 1, jobs)


def build_job_prompt(directory: str, cards: Mapping[str, JobCard]) -> str:
    """List the committed cards, normal priority first, then by file name (creation order)."""
    names = sorted(
        (name for name, card in cards.items() if card.is_committed),
        key=lambda name: (not cards[name].should_wake, name.rpartition("/")[2]),
    )
    listing = "\n".join(
        f"- {to_single_line(f'{directory}/{name}')}" for name in names[:MAX_NAMED_IN_PROMPT]
    )
    return (
        "These job cards are waiting. Read each and do its job. "
        f"When a job is finished, delete its card and commit that.\n{listing}"
    )
