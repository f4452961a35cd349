"""Advice for the author of a routine or policy change. No I/O."""

from rota.calendar.entries.approvals import extract_commands
from rota.calendar.entries.ids import compute_digest
from rota.model import Action, DailyWindow, Policy, Routine, RoutineState
from rota.model.cost import to_micros
from rota.recurrence.formatting.advice import list_warnings
from rota.text import format_count, format_duration, format_usd, shorten_id
from rota.units import MINUTE_MS
from rota.v1.advice_pb2 import Advice
from rota_sync.advice_messages import build_advice
from rota_sync.fleet.state import FleetMachine, FleetSession
from rota_sync.routines.index import DailyLoad

# The number of consecutive quiet periods that are checked for an occurrence outside them.
_QUIET_PERIODS_SAMPLED = 14

NO_TARGETS_ADVICE = build_advice(
    Advice.NO_TARGETS,
    "Notifications go nowhere yet. The owner can add a target with `rota notify add`.",
)


def compute_commands_id(calendar_id: str, routine: Routine) -> str:
    """Return a digest of the routine's commands, so that approving it approves no others."""
    return compute_digest(calendar_id, routine.id, extract_commands(routine))


def lacks_approval(routine_state: RoutineState) -> bool:
    routine = routine_state.routine
    return routine.has_commands and not (routine_state.commands_approved or routine.removed)


def describe_unapproved_commands(calendar_id: str, routine_state: RoutineState) -> str:
    """Describe the unapproved commands of an uncaged session's routine; "" if it has none."""
    if not lacks_approval(routine_state):
        return ""
    routine = routine_state.routine
    consequence = "its command will not run" if routine.run else "its checks are skipped"
    return (
        f"The session has no cage, so {consequence} until the owner agrees, with "
        f"`rota approve {shorten_id(compute_commands_id(calendar_id, routine))}`."
    )


def list_approval_advice(calendar_id: str, routine_state: RoutineState) -> list[Advice]:
    """Return `describe_unapproved_commands` as advice, with the id that approves them."""
    if not (text := describe_unapproved_commands(calendar_id, routine_state)):
        return []
    commands_id = compute_commands_id(calendar_id, routine_state.routine)
    return [build_advice(Advice.COMMANDS_UNAPPROVED, text, commands_id=commands_id)]


def list_routine_advice(
    routine: Routine, policy: Policy, *, cost_note: str, now_ms: int
) -> list[Advice]:
    if routine.removed:
        return []
    advice = [
        build_advice(Advice.Code.Value(warning.kind.name), warning.text, **warning.parameters)
        for warning in list_warnings(routine.schedule)
    ]
    if routine.action is not Action.NONE and routine.schedule.find_next_occurrence(now_ms) is None:
        advice.append(
            build_advice(
                Advice.NO_FUTURE_OCCURRENCE,
                "The routine has no future occurrence, so it will not run until it is rescheduled.",
            )
        )
    advice += _list_reminder_advice(routine, now_ms)
    if routine.action in (Action.PROMPT, Action.RUN) and _is_always_quiet(routine, policy, now_ms):
        advice.append(
            build_advice(
                Advice.ONLY_IN_QUIET_HOURS,
                f"It is due only inside quiet hours ({policy.quiet}, {policy.zone}), so it will "
                f"wait and run once at {DailyWindow.parse(policy.quiet).end:%H:%M}.",
                quiet=policy.quiet,
                zone=policy.zone,
            )
        )
    if routine.action is Action.PROMPT:
        advice += _list_cost_advice(routine, policy, cost_note)
    return advice


def list_load_advice(load: DailyLoad, policy: Policy, *, cost_limits_hold: bool) -> list[Advice]:
    """Return a warning if `load`, the total of a session's prompts, exceeds a cap of `policy`."""
    exceeds_cost_cap = cost_limits_hold and load.cost_micros > to_micros(policy.max_cost_usd)
    if load.wakes <= policy.max_wakes and not exceeds_cost_cap:
        return []
    wakes_text = (
        f"Together, the session's routines could wake the model {format_count(load.wakes, 'time')}"
    )
    if not cost_limits_hold:
        return [
            build_advice(
                Advice.LOAD_EXCEEDS_CAPS,
                f"{wakes_text} a day. Its daily cap on wakes stops them after "
                f"{policy.max_wakes:,}.",
                wakes=load.wakes,
                max_wakes=policy.max_wakes,
            )
        ]
    return [
        build_advice(
            Advice.LOAD_EXCEEDS_CAPS,
            f"{wakes_text} a day, for up to {format_usd(load.cost_micros / 1e6)}. Its daily "
            f"caps of {_format_caps(policy)} would stop them first.",
            wakes=load.wakes,
            max_wakes=policy.max_wakes,
            cost_usd=load.cost_micros / 1e6,
            max_cost_usd=policy.max_cost_usd,
        )
    ]


def list_brief_advice(routine: Routine, machine: FleetMachine) -> list[Advice]:
    if not routine.brief or routine.removed or machine.is_full_replica:
        return []
    return [
        build_advice(
            Advice.PARTIAL_BRIEF,
            f"{machine.name} can read only its own sessions, so its brief covers no others. "
            "For all of them, put the brief in a session of an owner device or a relay.",
            machine=machine.name,
        )
    ]


def list_pause_advice(policy: Policy, session: FleetSession) -> list[Advice]:
    message = f"The session is paused. Nothing runs until `rota session resume {session.name}`."
    if not policy.paused:
        return []
    return [build_advice(Advice.SESSION_PAUSED, message, session=session.full_name)]


def _list_cost_advice(routine: Routine, policy: Policy, cost_note: str) -> list[Advice]:
    advice = []
    if cost_note:
        advice.append(build_advice(Advice.COST_NOT_ENFORCED, cost_note))
    if policy.max_wakes == 0 or to_micros(routine.max_cost_usd) > to_micros(policy.max_cost_usd):
        advice.append(
            build_advice(
                Advice.WAKE_EXCEEDS_CAPS,
                f"It cannot wake the model: a wake may cost {format_usd(routine.max_cost_usd)}, "
                f"and the daily caps are {_format_caps(policy)}. Lower its max cost, or raise "
                "the caps.",
                wake_cost_usd=routine.max_cost_usd,
                max_wakes=policy.max_wakes,
                max_cost_usd=policy.max_cost_usd,
            )
        )
    return advice


def _list_reminder_advice(routine: Routine, now_ms: int) -> list[Advice]:
    due_ms = routine.schedule.find_next_occurrence(now_ms) if routine.remind_min else None
    return [
        build_advice(
            Advice.REMINDER_PAST,
            f"It is due in less than {format_duration(lead_ms)}, so that reminder is not "
            "sent this time.",
            lead_ms=lead_ms,
        )
        for lead_ms in (minutes * MINUTE_MS for minutes in routine.remind_min)
        if due_ms is not None and due_ms - lead_ms <= now_ms
    ]


def _format_caps(policy: Policy) -> str:
    return f"{format_count(policy.max_wakes, 'wake')} and {format_usd(policy.max_cost_usd)}"


def _is_always_quiet(routine: Routine, policy: Policy, now_ms: int) -> bool:
    due_ms = routine.schedule.find_next_occurrence(now_ms) if policy.quiet else None
    if due_ms is None:
        return False
    for _ in range(_QUIET_PERIODS_SAMPLED):
        if (end_ms := policy.find_quiet_end_ms(due_ms)) is None:
            return False
        if (due_ms := routine.schedule.find_next_occurrence(end_ms - 1)) is None:
            break
    return True
