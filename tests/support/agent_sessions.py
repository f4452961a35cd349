"""Helpers for sessions whose agents use mock APIs, and for their notifications."""

import os

from rota.v1.notice_pb2 import Target
from tests.support.mock_anthropic import find_claude_program
from tests.support.programs import require_program
from tests.support.waiting import wait_until


def add_claude_session(machine, secrets, **setup):
    """Add a caged session with the real Claude Code, and return its name and directory."""
    require_program("bwrap")
    name = f"claude-{os.urandom(3).hex()}"
    setup = {"cage": "bwrap", "agent": "claude", "agent_command": find_claude_program(), **setup}
    return name, machine.add_session(name, secrets=secrets, **setup)


def add_target(machine, recorder):
    """Add `recorder` as a notification target, and wait until the runner delivers to it."""
    machine.fleet.PutTarget(Target(name="phone", url=recorder.url))
    machine.add_session("target-probe")
    routine = machine.add_routine("target-probe", "Probe", notify="probe")
    wait_until(lambda: machine.run_now(routine).delivery)


def list_notice_kinds(machine, session):
    return sorted(notice.kind for notice in machine.list_notices(session))
