"""gRPC stubs of the services. Their calls raise `RotaError`, and retry during a restart."""

import os
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from rota.client.environment import build_owner_only_error, get_session_socket, is_in_session
from rota.client.sockets import is_listening
from rota.host import wakeup_pipe
from rota.host.paths import Home
from rota.host.services import COMPOSE_VARIABLE
from rota.rpc import status
from rota.rpc.channels import open_blocking_channel
from rota.v1.schedule_pb2 import ListSessionsRequest
from rota.v1.schedule_pb2_grpc import ScheduleStub
from rota.v1.session_pb2 import Session

if TYPE_CHECKING:
    from rota.v1.admin_pb2_grpc import AdminStub
    from rota.v1.fleet_pb2_grpc import FleetStub
    from rota.v1.owner_pb2_grpc import OwnerStub

# Enough for a service restart on a small, loaded machine.
SUPERVISED_RESTART_TIMEOUT_S = 30.0
# Shorter, because a session cannot detect whether a supervisor is running.
SESSION_RESTART_TIMEOUT_S = 8.0
_RETRY_INTERVAL_S = 0.1
_READ_TIMEOUT_S = 120.0
_SESSION_UNAVAILABLE_MESSAGE = "Rota did not answer. The owner can start it with `rota up`."
_COMPOSE_UNAVAILABLE_MESSAGE = (
    "Rota did not answer. `docker compose ps` shows what is running, and "
    "`docker compose logs check-volumes sync runner` shows why a service did not start."
)


def get_home() -> Home:
    """Return the state directory. Raises `RefusedError` inside a session."""
    if is_in_session():
        raise build_owner_only_error("That")
    return Home.from_environment()


def is_in_compose() -> bool:
    return bool(os.environ.get(COMPOSE_VARIABLE))


def get_schedule_stub() -> ScheduleStub:
    """Return the `Schedule` stub, with the session's role inside a session, else the owner's."""
    if socket_path := get_session_socket():
        return get_session_schedule_stub(socket_path)
    return ScheduleStub(get_channel(get_home().get_sync_socket("owner")))


def list_sessions() -> Sequence[Session]:
    return get_schedule_stub().ListSessions(ListSessionsRequest()).sessions


def get_session_schedule_stub(socket_path: Path) -> ScheduleStub:
    return ScheduleStub(get_channel(socket_path, is_session_socket=True))


def get_owner_stub() -> "OwnerStub":
    from rota.v1.owner_pb2_grpc import OwnerStub

    return OwnerStub(get_channel(get_home().get_sync_socket("owner")))


def get_fleet_stub() -> "FleetStub":
    from rota.v1.fleet_pb2_grpc import FleetStub

    return FleetStub(get_channel(get_home().get_sync_socket("owner")))


def get_admin_stub() -> "AdminStub":
    from rota.v1.admin_pb2_grpc import AdminStub

    return AdminStub(get_channel(get_home().get_service_socket("runner")))


@cache
def get_channel(socket_path: Path, *, is_session_socket: bool = False) -> grpc.Channel:
    return grpc.intercept_channel(
        open_blocking_channel(socket_path), RetryInterceptor(socket_path, is_session_socket)
    )


class RetryInterceptor(grpc.UnaryUnaryClientInterceptor):
    """Waits for a restarting service. Retries only reads, and writes that have a `request_id`.

    A call with `wait_for_ready=False` fails immediately.
    """

    def __init__(self, socket_path: Path, is_session_socket: bool) -> None:
        self._socket_path = socket_path
        self._is_session_socket = is_session_socket

    def intercept_unary_unary(
        self, continuation: Any, client_call_details: Any, request: Any
    ) -> Any:
        details = client_call_details
        is_idempotent = details.method.rpartition("/")[2].startswith(("Get", "List"))
        if is_idempotent and details.timeout is None:
            details = details._replace(timeout=_READ_TIMEOUT_S)
        if hasattr(request, "request_id"):
            request.request_id = request.request_id or os.urandom(16).hex()
            is_idempotent = True

        retry_enabled, started_s = details.wait_for_ready is not False, time.monotonic()
        while retry_enabled and not is_listening(self._socket_path):
            retry_enabled = self._sleep_before_retry(started_s)
        call = continuation(details, request)
        started_s = time.monotonic()
        while (
            retry_enabled
            and is_idempotent
            and self._is_service_unavailable(call)
            and self._sleep_before_retry(started_s)
        ):
            call = continuation(details, request)
        unavailable_message = (
            _COMPOSE_UNAVAILABLE_MESSAGE if is_in_compose() else status.NOT_RUNNING_MESSAGE
        )
        with status.translate_rpc_errors(
            unavailable_message=_SESSION_UNAVAILABLE_MESSAGE
            if self._is_session_socket
            else unavailable_message
        ):
            call.result()
        return call

    def _is_service_unavailable(self, call: Any) -> bool:
        if call.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return False
        # An error with Rota's trailer is transient only from the toolgate, where it means that sync
        # is down. From sync, it means that another machine is unreachable.
        return self._is_session_socket or status.ROTA_ERROR_TRAILER not in dict(
            call.trailing_metadata() or ()
        )

    def _sleep_before_retry(self, started_s: float) -> bool:
        """Sleep for the retry interval. Returns False after the timeout from `started_s`."""
        if self._is_session_socket:
            timeout_s = SESSION_RESTART_TIMEOUT_S
        else:
            timeout_s = (
                SUPERVISED_RESTART_TIMEOUT_S
                if is_in_compose() or wakeup_pipe.is_supervisor_running(get_home())
                else 0
            )
        if time.monotonic() - started_s >= timeout_s:
            return False
        time.sleep(_RETRY_INTERVAL_S)
        return True
