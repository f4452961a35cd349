"""The OTEL_* variables, and the relay for a service that has no network."""

import subprocess
import sys

import pytest

from tests.support.machine import build_isolated_environment
from tests.support.otlp import OtlpReceiver
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

# Imports every service, and uses the telemetry API as they do.
PROGRAM = """
import asyncio, sys
import rota_bridge.__main__, rota_console.__main__, rota_runner.__main__
import rota_sync.__main__, rota_toolgate.__main__
from rota.telemetry import api

async def record_later(ended):
    await ended.wait()
    with api.start_span("later"):
        api.increment_counter("rota.runs")

async def main():
    ended = asyncio.Event()
    with api.start_span("first"):
        task = asyncio.create_task(record_later(ended))
    ended.set()
    await task

with api.export_telemetry("sync"):
    asyncio.run(main())
print(any(name.startswith("opentelemetry") for name in sys.modules))
"""


def run_program(**variables):
    return subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=build_isolated_environment() | variables,
        capture_output=True,
        text=True,
    )


@pytest.fixture
def otlp_receiver():
    with OtlpReceiver() as receiver:
        yield receiver


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_SERVICE_NAME": "rota", "OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "true"},
    ],
)
def test_sdk_is_not_imported_unless_configured(variables):
    assert run_program(**variables).stdout == "False\n"


def test_task_outliving_parent_span_starts_new_trace(otlp_receiver):
    result = run_program(
        OTEL_EXPORTER_OTLP_ENDPOINT=otlp_receiver.http_url,
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        OTEL_SERVICE_NAME="home",
    )
    assert result.stdout == "True\n"
    first_span, later_span = otlp_receiver.list_spans(service="home-sync")
    assert (first_span.name, later_span.name, later_span.parent_id) == ("first", "later", "")
    assert first_span.trace_id != later_span.trace_id


def test_unreachable_collector_does_not_fail_process():
    result = run_program(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{find_free_address()}")
    assert (result.returncode, result.stdout) == (0, "True\n")


def test_unknown_exporter_error_names_exporter():
    assert "names zipkin, which is not" in run_program(OTEL_TRACES_EXPORTER="zipkin").stderr


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_relay_forwards_to_collector_with_credentials(otlp_receiver, tmp_path_factory, protocol):
    directory = tmp_path_factory.mktemp("otlp")
    collector_variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": otlp_receiver.grpc_url
        if protocol == "grpc"
        else otlp_receiver.http_url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20abc",
    }
    argv = [sys.executable, "-m", "rota.rpc.otlp_relay", directory]
    with subprocess.Popen(argv, env=build_isolated_environment() | collector_variables) as relay:
        try:
            wait_until((directory / "rota.sock").exists, "the relay")
            run_program(
                OTEL_EXPORTER_OTLP_ENDPOINT=f"unix:{directory}/rota.sock",
                OTEL_EXPORTER_OTLP_INSECURE="true",
            )
            wait_until(
                lambda: (
                    otlp_receiver.list_spans(name="later")
                    and otlp_receiver.list_metric_points("rota.runs")
                ),
                "the exports",
            )
        finally:
            relay.terminate()
    assert otlp_receiver.headers["authorization"] == "Bearer abc"
