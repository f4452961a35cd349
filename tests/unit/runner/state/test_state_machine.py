"""`SchedulingStateMachine` enforces the run transitions and is the only writer of its state."""

import ast
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest

import rota_runner
from rota.model import Author, Outcome, Routine, RoutineState, Version
from rota.recurrence import Schedule
from rota_runner.rules.outcomes import RunResult
from rota_runner.state.run_states import RUN_TRANSITIONS, IllegalTransitionError, RunState
from rota_runner.state.series import RunOptions
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.database import Database
from rota_runner.store.ledger import RunLedger
from rota_runner.store.progress import Progress, ProgressRepository

DUE_MS = 1_800_000_000_000
OWNED_ATTRIBUTES = {
    *(field.name for field in fields(Progress)),
    *("progress", "active_run", "stage", "state"),
    *("wait_reason", "blocked_until_ms", "retry_not_before_ms"),
}


@pytest.fixture
def state_machine(tmp_path):
    clock = SimpleNamespace(get_now_ms=lambda: DUE_MS)
    with closing(Database(tmp_path, print)) as database:
        yield SchedulingStateMachine(
            "main", clock, RunLedger(database), ProgressRepository(database)
        )


@pytest.fixture
def series(state_machine):
    routine = Routine(id="routine", title="Title", schedule=Schedule(DUE_MS, "UTC"), run="true")
    version = Version(id="version", author=Author.OWNER, written_ms=0, routine=routine)
    return state_machine.create_series(routine.id, RoutineState(newest=version))


def test_transition_table_lists_every_state():
    assert RUN_TRANSITIONS.keys() == set(RunState)


async def test_occurrence_is_claimed_once(state_machine, series):
    assert state_machine.claim_occurrence(series, DUE_MS, RunOptions()).state is RunState.CLAIMED
    assert state_machine.claim_occurrence(series, DUE_MS, RunOptions()) is None


async def test_requeued_occurrence_is_claimed_again_with_same_id(state_machine, series):
    active_run = state_machine.claim_occurrence(series, DUE_MS, RunOptions())
    state_machine.start_run(active_run)
    state_machine.requeue_run(active_run)
    assert state_machine.claim_deferred_occurrence(series).entry.run.id == active_run.entry.run.id


async def test_finished_run_cannot_be_requeued(state_machine, series):
    active_run = state_machine.claim_occurrence(series, DUE_MS, RunOptions())
    state_machine.finish_run(active_run, active_run.entry.run, RunResult(Outcome.OK), written_ms=0)
    with pytest.raises(IllegalTransitionError, match="from finished to requeued"):
        state_machine.requeue_run(active_run)
    assert state_machine.claim_occurrence(series, DUE_MS, RunOptions()) is None


def test_only_state_machine_assigns_scheduling_state():
    root = Path(rota_runner.__file__).parent
    assigning_files = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if path.parent.name not in ("agents", "cages")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and node.attr in OWNED_ATTRIBUTES
        and ast.unparse(node.value) != "self"
    }
    # `apply_run_result` in rules/reporting.py assigns only to its own copy of `Progress`.
    assert assigning_files == {"state/state_machine.py", "rules/reporting.py"}
