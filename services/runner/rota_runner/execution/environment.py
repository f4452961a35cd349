"""Builds the environment variables of checks, commands and agent turns."""

from rota.model import Routine, Run
from rota.recurrence import format_iso
from rota.telemetry import api


def build_check_environment(routine: Routine) -> dict[str, str]:
    """Return variables that are constant across runs, so that printing them causes no diff."""
    return {"ROTA_ROUTINE": routine.id}


def build_action_environment(routine: Routine, run: Run) -> dict[str, str]:
    return {
        **build_check_environment(routine),
        "ROTA_RUN": run.id,
        "ROTA_DUE": format_iso(run.due_ms, routine.schedule.zone),
    }


def build_trace_environment() -> dict[str, str]:
    parent = api.get_traceparent()
    return {api.TRACE_VARIABLE: parent} if parent else {}
