"""Traces and metrics exported by the real services, and the absence of private data in them."""

import json

import pytest

from rota.v1.notice_pb2 import Target
from rota.v1.schedule_pb2 import ListRunsRequest
from tests.support.machine import Machine
from tests.support.mock_anthropic import COST_PER_CALL, MODEL, MockAnthropic, find_claude_program
from tests.support.mock_api import TextStep
from tests.support.otlp import OtlpReceiver
from tests.support.ports import find_free_address
from tests.support.programs import require_program
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until

FAST_EXPORT_VARIABLES = {"OTEL_BSP_SCHEDULE_DELAY": "100", "OTEL_METRIC_EXPORT_INTERVAL": "300"}
# Every private value in these tests contains this string.
PRIVATE_MARKER = "walrus"
TOOL_CALL_SPAN_PATH = "toolgate:Schedule/Apply > sync:Schedule/Apply"


@pytest.fixture(scope="module")
def otlp_receiver():
    with OtlpReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def laptop(otlp_receiver, tmp_path_factory):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": otlp_receiver.grpc_url,
        "ROTA_LOG": "info",
        **FAST_EXPORT_VARIABLES,
    }
    with (
        NotificationRecorder() as notification_server,
        Machine(tmp_path_factory.mktemp("traced"), env=env) as machine,
    ):
        url = f"json://me:{PRIVATE_MARKER}@{notification_server.address}/{PRIVATE_MARKER}"
        machine.fleet.PutTarget(Target(name="phone", url=url))
        yield machine
        notification_server.shutdown()


def wait_for_span_paths(receiver, trace_id, *paths):
    try:
        wait_until(
            lambda: receiver.list_span_paths(trace_id) >= set(paths), "the trace", timeout_s=30
        )
    finally:
        print(*sorted(receiver.list_span_paths(trace_id)), sep="\n")


def assert_no_private_data(machine, receiver):
    identity = json.loads((machine.home.get_state_directory("sync") / "identity.json").read_text())
    for text in PRIVATE_MARKER, identity["machineWords"], identity["membership"]["ownerWords"]:
        assert text.encode() not in receiver.raw_bytes
        assert text not in machine.read_log()


def test_tool_call_trace_spans_toolgate_and_sync(laptop, otlp_receiver):
    laptop.add_session("caller")
    laptop.add_routine(
        "caller", f"Feed the {PRIVATE_MARKER}", prompt=PRIVATE_MARKER, by_session=True
    )

    def list_call_spans():
        spans = otlp_receiver.list_spans(service="toolgate", name="Schedule/Apply")
        return [span for span in spans if span.attributes["rota.session"] == "caller"]

    (call,) = wait_until(list_call_spans, "the call's span")
    wait_for_span_paths(otlp_receiver, call.trace_id, TOOL_CALL_SPAN_PATH)
    assert_no_private_data(laptop, otlp_receiver)


def test_run_trace_spans_checks_through_notification(laptop, otlp_receiver):
    add_command = f"rota add Later --when 'in 1h' --notify {PRIVATE_MARKER} >&2"
    agent_command = f'echo "$TRACEPARENT" > woken; {add_command}; echo {PRIVATE_MARKER}'
    directory = laptop.add_session(
        "worker",
        agent="command",
        agent_command=agent_command,
        secrets={"TOKEN": f"{PRIVATE_MARKER}-token"},
    )
    check = f'echo "$TRACEPARENT" > checked; echo {PRIVATE_MARKER}'
    routine = laptop.add_routine(
        "worker", PRIVATE_MARKER, prompt=PRIVATE_MARKER, checks=[check], report="always"
    )

    trace_id = laptop.run_now(routine).trace_id
    wait_for_span_paths(
        otlp_receiver,
        trace_id,
        "runner:run > runner:checks",
        f"runner:run > runner:invoke_agent worker > {TOOL_CALL_SPAN_PATH}",
        "runner:run > runner:write_back > sync:Runner/Record",
        "runner:run > runner:notify",
    )
    for file_name, span_name in ("checked", "checks"), ("woken", "invoke_agent worker"):
        (span,) = otlp_receiver.list_spans(trace_id=trace_id, name=span_name)
        assert (directory / file_name).read_text().split("-")[1:3] == [trace_id, span.id]
    assert (
        otlp_receiver.list_spans(trace_id=trace_id, name="run")[0].attributes["rota.outcome"]
        == "ok"
    )
    assert otlp_receiver.list_spans(trace_id=trace_id, name="notify")[0].attributes[
        "rota.delivered"
    ]
    assert f'"trace_id": "{trace_id}"' in laptop.read_log()
    assert_no_private_data(laptop, otlp_receiver)


def test_concurrent_runs_have_separate_complete_traces(laptop, otlp_receiver):
    laptop.add_session("crowd")
    routines = [
        laptop.add_routine("crowd", f"Job {index}", "every 1s", run="true") for index in range(3)
    ]
    for routine in routines:
        laptop.wait_for_runs(routine, 2)
    laptop.run_cli("session", "pause", "crowd")

    details = laptop.schedule.ListRuns(ListRunsRequest(session="crowd", limit=100)).runs
    traces = [detail.trace_id for detail in details if detail.run.outcome == "ok"]
    assert len(set(traces)) == len(traces) >= 3
    for trace_id in traces:
        wait_for_span_paths(
            otlp_receiver, trace_id, "runner:run > runner:command", "runner:run > runner:write_back"
        )


def test_failed_span_omits_error_message(laptop, otlp_receiver):
    laptop.add_session("clumsy")
    routine = laptop.add_routine("clumsy", "Slip", run=f"echo {PRIVATE_MARKER} >&2; exit 3")
    trace_id = laptop.run_now(routine).trace_id
    laptop.run_cli("add", "Bad", "--when", PRIVATE_MARKER, status=1, inside="clumsy")

    (run,) = wait_until(
        lambda: otlp_receiver.list_spans(trace_id=trace_id, name="run"), "the run's span"
    )
    assert (run.failed, run.attributes["rota.outcome"]) == (True, "failed")
    rejected_spans = wait_until(
        lambda: otlp_receiver.list_spans(service="sync", failed=True, name="Schedule/Apply")
    )
    assert rejected_spans[0].attributes["error.type"] == "BadInputError"
    assert_no_private_data(laptop, otlp_receiver)


def test_wake_exports_usage_attributes_and_metrics(laptop, otlp_receiver):
    require_program("bwrap")
    with MockAnthropic() as api:
        api.queue_steps(TextStep(f"The {PRIVATE_MARKER} is fed."))
        setup = {"agent": "claude", "agent_command": find_claude_program(), "cage": "bwrap"}
        laptop.add_session("paid", secrets=api.build_env(), **setup)
        trace_id = laptop.run_now(laptop.add_routine("paid", "Ask", prompt=PRIVATE_MARKER)).trace_id

    (wake,) = wait_until(
        lambda: otlp_receiver.list_spans(trace_id=trace_id, name="invoke_agent paid"), "the wake"
    )
    assert wake.attributes.items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.response.model", MODEL),
        ("gen_ai.usage.input_tokens", 1000),
        ("gen_ai.usage.output_tokens", 100),
    }

    def get_latest_point(metric):
        def list_session_points():
            return [
                point
                for point in otlp_receiver.list_metric_points(metric)
                if point[0].get("rota.session") == "paid"
            ]

        return wait_until(list_session_points, metric)[-1]

    labels, runs = get_latest_point("rota.runs")
    assert (labels["rota.outcome"], runs.as_int) == ("ok", 1)
    assert get_latest_point("rota.cost_usd")[1].as_double == pytest.approx(COST_PER_CALL)
    assert get_latest_point("rota.lateness")[1].count == 1
    assert_no_private_data(laptop, otlp_receiver)


def test_outbox_depth_gauge_is_exported_repeatedly(laptop, otlp_receiver):
    laptop.add_session("unheard")
    laptop.fleet.PutTarget(
        Target(name="dead", url=f"json://{find_free_address()}/{PRIVATE_MARKER}")
    )
    laptop.run_now(laptop.add_routine("unheard", "Call", notify=PRIVATE_MARKER))

    def list_depths():
        return [point.as_int for _, point in otlp_receiver.list_metric_points("rota.outbox.depth")]

    wait_until(
        lambda: len(recent_depths := list_depths()[-5:]) == 5 and all(recent_depths),
        "five exports in a row",
    )
    assert_no_private_data(laptop, otlp_receiver)


def test_log_is_json_lines_with_stable_keys(laptop):
    laptop.add_session("logged")
    wait_until(
        lambda: '"event": "socket.opened", "session": "logged"' in laptop.read_log(), "the line"
    )
    lines = [json.loads(line) for line in laptop.read_log().splitlines() if line.startswith("{")]
    assert all(line.keys() >= {"time", "level", "service", "event"} for line in lines)
