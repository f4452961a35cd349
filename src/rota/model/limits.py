"""Size and range limits of routines and machines, enforced for every author and write path."""

import re

from rota.action import ACTION_FIELDS
from rota.errors import BadInputError
from rota.model.routine import Routine
from rota.text import format_duration, format_usd
from rota.units import DAY_MS

# Each session uses a toolgate socket, and memory for its calendar on every owner device and relay.
MAX_SESSIONS_PER_MACHINE = 1_000

# In UTF-8 bytes. The sum keeps an entry under the 70 KB that Scala sends without fragmentation.
MAX_TEXT_BYTES = {
    "title": 500,
    "prompt": 32_000,
    "run": 8_000,
    "notify": 4_000,
    "description": 16_000,
    "location": 1_000,
    "lock_group": 100,
    "model": 200,
    "source": 500,
    "import_state": 1_000,
}
MAX_CHECKS = 20
MAX_CHECKS_BYTES = 8_000
MAX_ATTENDEES = 200
MAX_ATTENDEE_BYTES = 254
MAX_REMINDERS = 10
MAX_REMIND_MIN = 366 * 24 * 60

# One model call costs about this much, and an agent checks its budget only after a call.
MIN_COST_USD = 0.05
# Above this, Scala's two engines serialize some amounts differently.
MAX_COST_USD = 999.0
MIN_TIMEOUT_MS = 1_000
MAX_TIMEOUT_MS = DAY_MS
MAX_DURATION_MS = 100 * 366 * DAY_MS

_EMAIL_ADDRESS = re.compile(r"[^\s@,;<>]+@[^\s@,;<>]+")
# The name becomes an argument of the agent's program, so it must not look like an option.
_MODEL_NAME = re.compile(r"(\w[\w.:/@\[\]+-]*)?", re.ASCII)


def validate_routine_limits(routine: Routine) -> None:
    """Raise BadInputError, with the field and a remediation, if `routine` exceeds a limit."""
    if not routine.title.strip():
        raise BadInputError("The title is empty. Give the routine a name.", field="title")
    for field, limit in MAX_TEXT_BYTES.items():
        _validate_text(field, getattr(routine, field), limit)
    if not _MODEL_NAME.fullmatch(routine.model):
        raise BadInputError("The model name is invalid. Use a name such as 'haiku'.", field="model")
    _validate_action(routine)
    _validate_numbers(routine)
    _validate_attendees(routine)


def is_email_address(text: str) -> bool:
    """Return whether `text` is an email address of at most `MAX_ATTENDEE_BYTES`."""
    return len(text.encode(errors="replace")) <= MAX_ATTENDEE_BYTES and bool(
        _EMAIL_ADDRESS.fullmatch(text)
    )


def _validate_text(field: str, text: str, limit: int) -> None:
    if "\0" in text:
        raise BadInputError(f"The {field} contains a NUL character. Remove it.", field=field)
    if (size_bytes := len(text.encode(errors="replace"))) > limit:
        raise BadInputError(
            f"The {field} is {size_bytes:,} bytes long, and the limit is {limit:,}. "
            "Shorten it, or keep the text in a file in the session's directory.",
            field=field,
        )


def _validate_action(routine: Routine) -> None:
    actions = [name for name in ACTION_FIELDS if getattr(routine, name)]
    if len(actions) > 1:
        raise BadInputError(
            f"A routine has one action, and this has {' and '.join(actions)}. Keep one of them.",
            field=actions[1],
        )
    if routine.checks and not actions:
        raise BadInputError(
            "Checks decide whether an action happens, and there is none. "
            "Add a prompt, a command to run or a message to send.",
            field="checks",
        )
    if len(routine.checks) > MAX_CHECKS:
        raise BadInputError(
            f"A routine may have {MAX_CHECKS} checks, and this has {len(routine.checks):,}. "
            "Put the rest in a script.",
            field="checks",
        )
    if any("\n" in check or not check.strip() for check in routine.checks):
        raise BadInputError(
            "Each check must be one non-empty line. Join its lines with ';', or use a script.",
            field="checks",
        )
    _validate_text("checks", "\n".join(routine.checks), MAX_CHECKS_BYTES)


def _validate_numbers(routine: Routine) -> None:
    if not MIN_COST_USD <= routine.max_cost_usd <= MAX_COST_USD:
        raise BadInputError(
            f"The max cost must be from {format_usd(MIN_COST_USD)} to {format_usd(MAX_COST_USD)}.",
            field="max_cost",
        )
    if not MIN_TIMEOUT_MS <= routine.timeout_ms <= MAX_TIMEOUT_MS:
        raise BadInputError(
            f"The timeout must be from {format_duration(MIN_TIMEOUT_MS)} "
            f"to {format_duration(MAX_TIMEOUT_MS)}.",
            field="timeout",
        )
    for field, duration_ms in (
        ("max_late", routine.max_late_ms),
        ("duration", routine.duration_ms),
    ):
        if not 0 <= duration_ms <= MAX_DURATION_MS:
            raise BadInputError(f"The {field} must be from 0 to 100 years.", field=field)
    if len(routine.remind_min) > MAX_REMINDERS or not all(
        0 <= minutes <= MAX_REMIND_MIN for minutes in routine.remind_min
    ):
        raise BadInputError(
            f"An event may have {MAX_REMINDERS} reminders, each up to a year before it.",
            field="remind",
        )


def _validate_attendees(routine: Routine) -> None:
    if len(routine.attendees) > MAX_ATTENDEES:
        raise BadInputError(
            f"An event may have {MAX_ATTENDEES} attendees, and this has "
            f"{len(routine.attendees):,}. Invite a mailing list instead.",
            field="attendees",
        )
    for attendee in routine.attendees:
        _validate_text("attendees", attendee, MAX_ATTENDEE_BYTES)
        if not _EMAIL_ADDRESS.fullmatch(attendee):
            raise BadInputError(
                f"The attendee {attendee!r} is not an email address. Write it as name@example.org.",
                field="attendees",
            )
