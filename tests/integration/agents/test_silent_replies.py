"""A reply that consists only of a silence marker is not sent to the owner."""

import pytest

from rota_runner.agents.silent_replies import is_silent_reply
from tests.support.agent_sessions import add_target
from tests.support.servers import NotificationRecorder


@pytest.fixture(scope="module")
def machine(shared_machine):
    shared_machine.add_session("echo", agent="command", agent_command="sed -n 3p")
    with NotificationRecorder() as recorder:
        add_target(shared_machine, recorder)
        yield shared_machine


def test_ordinary_reply_is_queued_for_delivery(machine):
    assert machine.run_now(machine.add_routine("echo", "Ordinary", prompt="No reply.")).delivery


@pytest.mark.parametrize("reply", ["[SILENT]", "NO_REPLY", "HEARTBEAT_OK"])
def test_marker_reply_is_not_queued_for_delivery(machine, reply):
    detail = machine.run_now(machine.add_routine("echo", reply, prompt=reply))
    assert (detail.run.outcome, detail.run.reason) == ("ok", "nothing to report")
    assert not detail.delivery


@pytest.mark.parametrize("reply", ["**[silent]**", "`NO_REPLY`", r"__HEARTBEAT\_OK__.", "no_reply"])
def test_marker_is_recognised_in_markdown(reply):
    assert is_silent_reply(reply)


@pytest.mark.parametrize("reply", ["No reply.", "Silent.", "HEARTBEAT_OK, but the disk is full"])
def test_reply_with_content_is_not_marker(reply):
    assert not is_silent_reply(reply)
