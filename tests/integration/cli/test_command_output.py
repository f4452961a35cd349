"""A command's output is sent with `--report always`, and only then."""

import pytest

from rota.calendar.entries.routine_codec import from_event, to_event
from rota.model import ReportMode, Routine
from rota.recurrence import Schedule
from rota.v1.schedule_pb2 import RoutineName
from tests.support.machine import DAILY, Machine
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("output")) as machine:
        machine.add_session("worker")
        yield machine


def add_routine(machine, title, *options):
    machine.run_cli("add", title, "--when", DAILY, *options)


def get_report_mode(machine, title):
    listing = machine.schedule.GetRoutine(RoutineName(routine=title))
    return listing.standing.newest.routine.report


def test_output_is_sent_only_if_requested_and_not_empty(machine):
    with NotificationRecorder() as receiver:
        machine.run_cli("notify", "add", stdin=f"json://{receiver.address}/hook\n")
        add_routine(machine, "Default", "--run", "echo default-output")
        add_routine(machine, "Empty", "--run", "echo", "--report", "always")
        add_routine(machine, "Requested", "--run", "echo disk is full", "--report", "always")
        for title in "Default", "Empty", "Requested":
            assert machine.run_now(title).run.outcome == "ok"
        wait_until(lambda: "disk is full" in str(receiver.messages), "the command's output")
        assert "default-output" not in str(receiver.messages)
        assert "Empty" not in str(receiver.messages)


def test_default_report_mode_depends_on_action(machine):
    add_routine(machine, "Switch", "--prompt", "Go.")
    machine.run_cli("edit", "Switch", "--run", "date")
    assert get_report_mode(machine, "Switch") == "failure"
    machine.run_cli("edit", "Switch", "--prompt", "Go.")
    assert get_report_mode(machine, "Switch") == "always"
    machine.run_cli("edit", "Switch", "--run", "date", "--report", "always")
    machine.run_cli("edit", "Switch", "--run", "uptime")
    assert get_report_mode(machine, "Switch") == "always"


def test_command_stored_without_send_output_reports_only_failures():
    routine = Routine(id="a", title="A", schedule=Schedule(10**12, "UTC"), run="date")
    event = to_event(routine, "worker")
    assert (event["fields"]["report"], event["fields"].pop("sendOutput")) == ("always", True)
    assert from_event(event, "UTC")[0].report is ReportMode.FAILURE
