"""Generates routines, and saves them through `Apply`."""

import random
import uuid
from collections.abc import Iterable

from rota.v1.schedule_pb2 import ApplyRequest, ApplyResponse

WORDS = ("review", "open", "issues", "and", "summarise", "what", "needs", "a", "decision", "today")
# A routine that starts on this day is never due during a measurement.
DISTANT_DAY = "2099-01-05"


def generate_words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def generate_title(rng: random.Random) -> str:
    return f"{generate_words(rng, 2)} {rng.randbytes(5).hex()}"


def generate_rule(rng: random.Random) -> str:
    hour, minute = rng.randrange(24), rng.randrange(60)
    time_of_day = f"{hour:02}:{minute:02}"
    weights = {
        f"daily at {time_of_day}": 40,
        f"weekdays at {time_of_day}": 20,
        f"every {rng.choice(['monday', 'wednesday', 'friday'])} at {time_of_day}": 15,
        f"every 2d at {time_of_day}": 10,
        f"{minute} {hour} 1,15 * *": 5,
        "every 1h": 6,
        "*/5 * * * *": 4,
    }
    return rng.choices(list(weights), list(weights.values()))[0]


def generate_routine(rng: random.Random, *, start_day: str = DISTANT_DAY) -> dict:
    """Return the fields of a `Draft` with a prompt and one check."""
    return {
        "title": generate_title(rng),
        "when": f"{generate_rule(rng)} starting {start_day}",
        "prompt": generate_words(rng, rng.randint(5, 30)),
        "checks": {"values": ["git log -1 --format=%H"]},
    }


def apply_changes(schedule, *changes: dict) -> ApplyResponse:
    return schedule.Apply(ApplyRequest(request_id=uuid.uuid4().hex, changes=changes))


def save_routines(schedule, drafts: Iterable[dict], session: str = "") -> list[str]:
    """Add routines in one write, and return their ids."""
    response = apply_changes(schedule, *({"session": session, "put": draft} for draft in drafts))
    return [result.listing.standing.newest.routine.id for result in response.results]
