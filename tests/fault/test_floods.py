"""One session floods the real services while another runs its routines."""

import psutil
import pytest

from rota.v1.notice_pb2 import Target
from rota_runner.notifications.messages import MAX_MESSAGES_PER_HOUR
from tests.support.floods import run_flood
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until

MIB = 1024**2


def list_outcomes(machine, routine):
    return [run.outcome for run in machine.list_runs(routine)]


def get_store_bytes(machine):
    return sum(path.stat().st_size for path in machine.home.root.glob("*/*.db*"))


@pytest.mark.long
def test_flooding_session_is_bounded_and_blocks_no_other_session(machine):
    machine.add_session("noisy")
    machine.add_session("quiet")
    with NotificationRecorder() as recorder:
        machine.fleet.PutTarget(Target(name="phone", url=recorder.url))
        with run_flood(machine, "noisy") as completed_calls:
            machine.add_routine("quiet", "tick", "every 2s", run="true")
            wait_until(
                lambda: list_outcomes(machine, "tick").count("ok") >= 5, "the quiet session's runs"
            )
            machine.add_routine("quiet", "call", "in 1s", notify="Ring the bank.", by_session=True)
            wait_until(
                lambda: recorder.find_messages("Ring the bank."), "the quiet session's message"
            )

        assert len(completed_calls) > 50
        assert "failed" not in list_outcomes(machine, "tick")
        assert [message["message"] for message in recorder.messages].count(
            "Hi."
        ) <= MAX_MESSAGES_PER_HOUR["reminder"]
        assert len(recorder.find_messages("Too many messages from noisy")) == 1
    assert get_store_bytes(machine) < 64 * MIB
    assert psutil.Process(machine.get_pids()["runner"]).memory_info().rss < 200 * MIB
