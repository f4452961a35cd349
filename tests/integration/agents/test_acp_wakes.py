"""Wakes of an ACP agent that persists its model, through the running services."""

import json
import shlex
import sys

import pytest

from rota.v1.owner_pb2 import RunNowRequest
from tests.support import acp_persistent_agent
from tests.support.waiting import wait_until


def add_acp_session(machine, name, *arguments):
    command = shlex.join([sys.executable, acp_persistent_agent.__file__, *arguments])
    return machine.add_session(name, agent="acp", agent_command=command)


def run_with_models(machine, session, *models):
    routines = [
        machine.add_routine(session, f"Routine {index}", prompt="Go.", model=model)
        for index, model in enumerate(models)
    ]
    runs = [machine.run_now(routine).run for routine in routines]
    return [(run.result, run.cost_usd) for run in runs]


def test_default_model_is_restored_and_repricing_is_not_charged(shared_machine):
    add_acp_session(shared_machine, "early")
    assert run_with_models(shared_machine, "early", "", "small", "") == [
        ("large", 0.5),
        ("small", 0.125),
        ("large", 0.5),
    ]


def test_total_cost_decrease_after_prompt_resets_baseline(shared_machine):
    add_acp_session(shared_machine, "late", "late")
    assert run_with_models(shared_machine, "late", "", "small") == [
        ("large", 0.5),
        ("small", 0.125),
    ]


def test_complete_reply_over_cost_limit_is_marked_and_slash_command_succeeds(shared_machine):
    add_acp_session(shared_machine, "costly")
    detail = shared_machine.run_now(
        shared_machine.add_routine("costly", "A", prompt="Go.", max_cost_usd=0.1)
    )
    assert detail.run.outcome == "ok"
    assert detail.reply == "large\n\n[This wake went over its cost limit.]"
    shared_machine.run_cli("say", "costly", "/compact")


@pytest.mark.long
def test_runner_crash_preserves_default_model_and_charges_turn_once(machine):
    state_file = add_acp_session(machine, "crash") / acp_persistent_agent.STATE_FILE
    default_routine = machine.add_routine("crash", "A", prompt="Go.")
    machine.run_now(default_routine)
    hanging_routine = machine.add_routine("crash", "B", prompt="HANG", model="small")
    machine.owner.RunNow(RunNowRequest(routine={"routine": hanging_routine}))
    wait_until(lambda: state_file.read_text() == json.dumps(["small", 2]))
    machine.crash()

    run = machine.start().run_now(default_routine).run
    assert (run.result, run.cost_usd) == ("large", 0.5)
