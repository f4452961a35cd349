import logging

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rota import errors
from rota.rpc.channels import open_async_channel
from rota.rpc.server import serve_on_socket
from rota.rpc.status import translate_rpc_errors
from rota.v1 import runner_pb2, runner_pb2_grpc

# Deeper subclasses, such as DamagedStoreError, are service-internal and are sent as their parent.
ERROR_TYPES = [
    value for value in vars(errors).values() if getattr(value, "__base__", None) is errors.RotaError
]


class FailingService(runner_pb2_grpc.GateServicer):
    error = None

    async def WatchSessions(self, request, context):
        yield runner_pb2.SessionNames(names=["one"])
        raise self.error


@pytest.fixture
async def servicer_and_channel(tmp_path):
    # The path exceeds the socket address limit, and contains reserved URL characters.
    socket_path = tmp_path / ("deep ?%#" * 20) / "rota.sock"
    servicer = FailingService()
    async with (
        serve_on_socket(socket_path, [servicer]),
        open_async_channel(socket_path) as channel,
    ):
        yield servicer, channel


async def capture_error(channel):
    with pytest.raises(errors.RotaError) as exc_info, translate_rpc_errors():
        async for _ in runner_pb2_grpc.GateStub(channel).WatchSessions(
            runner_pb2.WatchSessionsRequest()
        ):
            pass
    return exc_info.value


@pytest.mark.parametrize("error_type", [errors.RotaError, *ERROR_TYPES])
async def test_error_type_and_message_round_trip(servicer_and_channel, error_type):
    servicer, channel = servicer_and_channel
    servicer.error = error_type("Příčina 猫")
    error = await capture_error(channel)
    assert (type(error), str(error)) == (error_type, "Příčina 猫")


async def test_long_error_message_is_truncated_and_keeps_field(servicer_and_channel):
    servicer, channel = servicer_and_channel
    servicer.error = errors.BadInputError("猫" * 50_000, field="title")
    error = await capture_error(channel)
    assert (error.field, str(error)[:2]) == ("title", "猫猫")


async def test_unexpected_exception_is_logged_without_exposing_message(
    servicer_and_channel, caplog
):
    servicer, channel = servicer_and_channel
    servicer.error = KeyError("secret")
    assert "secret" not in str(await capture_error(channel))
    assert ("rota.rpc.server", logging.ERROR, "call.crashed") in caplog.record_tuples


async def test_malformed_request_error_names_message_type(servicer_and_channel):
    call = servicer_and_channel[1].unary_stream("/rota.v1.Gate/WatchSessions")(b"\xff\xff")
    with pytest.raises(errors.BadInputError, match="WatchSessionsRequest"), translate_rpc_errors():
        await call.read()


async def test_health_check_returns_serving(servicer_and_channel):
    response = await health_pb2_grpc.HealthStub(servicer_and_channel[1]).Check(
        health_pb2.HealthCheckRequest()
    )
    assert response.status == response.SERVING


async def test_unavailable_service_error_suggests_rota_up(tmp_path):
    async with open_async_channel(tmp_path / "rota.sock") as channel:
        assert "rota up" in str(await capture_error(channel))


async def test_servicer_without_generated_base_class_is_rejected(tmp_path):
    with pytest.raises(TypeError, match="object does not subclass a generated servicer"):
        async with serve_on_socket(tmp_path / "rota.sock", [object()]):
            pass
