"""The toolgate's session sockets: caller identity, lifecycle and rate limits."""

import asyncio

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from rota.errors import BadInputError, LimitError, UnavailableError
from rota.rpc.channels import open_async_channel, open_blocking_channel
from rota.rpc.status import translate_rpc_errors
from rota.v1.schedule_pb2 import RoutineName
from rota.v1.schedule_pb2_grpc import ScheduleStub
from rota_toolgate.schedule_proxy import MAX_WAITING_CALLS
from rota_toolgate.session_sockets import MAX_REQUEST_BYTES
from tests.support.toolgate_harness import run_toolgate, wait_until_serving
from tests.support.waiting import wait_until_async


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with run_toolgate(tmp_path_factory.mktemp("gate"), "alpha", "beta") as harness:
        yield harness


def call_get_history(harness, session, routine="", **options):
    with (
        open_blocking_channel(harness.home.get_session_socket(session)) as channel,
        translate_rpc_errors(),
    ):
        ScheduleStub(channel).GetHistory(RoutineName(routine=routine), timeout=30, **options)
    return [value for key, value in harness.sync.calls[-1] if key.startswith("rota")]


def is_serving(harness, session):
    try:
        return call_get_history(harness, session) == [session]
    except UnavailableError:
        return False


def test_session_identity_comes_from_socket_not_metadata(harness):
    assert call_get_history(harness, "beta") == ["beta"]
    spoofed_metadata = [("rota-session", "beta"), ("rota-role", "owner")]
    assert call_get_history(harness, "alpha", metadata=spoofed_metadata) == ["alpha"]


def test_sync_error_details_are_forwarded(harness):
    with pytest.raises(BadInputError, match="in the past") as error:
        call_get_history(harness, "alpha", "bad")
    assert error.value.field == "when"


def test_session_socket_serves_only_schedule_and_worker(harness):
    with open_blocking_channel(harness.home.get_session_socket("alpha")) as channel:
        rpc_method = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        [response] = rpc_method(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
        with pytest.raises(grpc.RpcError) as error:
            list(channel.unary_stream("/rota.v1.Cages/Spawn")(b""))
    names = {service.name for service in response.list_services_response.service}
    assert {name for name in names if "rota" in name} == {"rota.v1.Schedule", "rota.v1.Worker"}
    assert error.value.code() is grpc.StatusCode.UNIMPLEMENTED


def test_oversized_request_is_not_forwarded(harness):
    initial_call_count = len(harness.sync.calls)
    with pytest.raises(LimitError):
        call_get_history(harness, "alpha", "x" * (MAX_REQUEST_BYTES + 1))
    assert len(harness.sync.calls) == initial_call_count


async def test_sockets_track_session_list_and_isolate_bind_failures(harness):
    harness.home.get_session_socket("blocked").mkdir(parents=True)
    harness.sync.announce_sessions("alpha", "beta", "blocked", "../escape", "gamma")
    wait_until_serving(harness.home.get_session_socket("gamma"))
    assert call_get_history(harness, "gamma") == ["gamma"]
    assert not (harness.home.root / "run/escape").exists()
    harness.sync.announce_sessions("alpha", "beta")
    await wait_until_async(lambda: not is_serving(harness, "gamma"))
    assert call_get_history(harness, "alpha") == ["alpha"]


async def test_full_session_queue_does_not_block_other_sessions(harness):
    harness.sync.unblocked.clear()
    initial_call_count = len(harness.sync.calls)
    async with open_async_channel(harness.home.get_session_socket("alpha")) as channel:
        rpc_method = ScheduleStub(channel).GetHistory
        pending_calls = [
            rpc_method(RoutineName(routine="blocked")) for _ in range(1 + MAX_WAITING_CALLS + 20)
        ]
        await wait_until_async(lambda: sum(call.done() for call in pending_calls) == 20)
        await wait_until_async(lambda: len(harness.sync.calls) == initial_call_count + 1)
        assert call_get_history(harness, "beta") == ["beta"]
        harness.sync.unblocked.set()
        codes = await asyncio.gather(*(call.code() for call in pending_calls))
    assert codes.count(grpc.StatusCode.RESOURCE_EXHAUSTED) == 20
    assert codes.count(grpc.StatusCode.OK) == 1 + MAX_WAITING_CALLS


async def test_toolgate_survives_sync_restart_and_keeps_socket_directories(harness):
    directory_inode = harness.home.get_session_socket("alpha").parent.stat().st_ino
    harness.sync.stop()
    assert not is_serving(harness, "alpha")
    harness.sync.start()
    await wait_until_async(lambda: is_serving(harness, "alpha"))
    harness.process.kill()
    harness.process.wait()
    harness.start()
    assert is_serving(harness, "alpha")
    assert harness.home.get_session_socket("alpha").parent.stat().st_ino == directory_inode
