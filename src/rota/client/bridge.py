"""Connects to the bridge, starting it on demand on machines where it is not configured."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rota.client import connection
from rota.client.sockets import is_listening
from rota.errors import UnavailableError
from rota.host import wakeup_pipe
from rota.host.paths import Home
from rota.v1.bridge_pb2 import BridgeSettings, BridgeStatus, ConfigureBridgeRequest
from rota.v1.bridge_pb2_grpc import BridgeAdminStub

_POLL_INTERVAL_S = 0.02


@contextmanager
def open_bridge_admin() -> Iterator[BridgeAdminStub]:
    """Yield the bridge's admin stub. After the block, the bridge runs only if it is configured."""
    home = connection.get_home()
    socket = home.get_service_socket("bridge")
    # Without a supervisor, another process manager such as Compose runs the services.
    if not wakeup_pipe.is_supervisor_running(home):
        if not is_listening(socket):
            raise UnavailableError(
                "The bridge is not running. Start Rota with `rota up`, or its bridge container."
            )
        yield BridgeAdminStub(connection.get_channel(socket))
        return
    with wakeup_pipe.request_service(home, "bridge"):
        _wait_for_bridge(home)
        yield BridgeAdminStub(connection.get_channel(socket))


def configure_component(
    admin: BridgeAdminStub, component: str, settings: BridgeSettings
) -> BridgeStatus:
    request = ConfigureBridgeRequest(component=component, settings=settings)
    try:
        return admin.Configure(request)
    except UnavailableError:
        # A bridge started for an earlier command may have been shutting down.
        return admin.Configure(request)


def _wait_for_bridge(home: Home) -> None:
    deadline_s = time.monotonic() + connection.SUPERVISED_RESTART_TIMEOUT_S
    while not is_listening(home.get_service_socket("bridge")):
        if time.monotonic() > deadline_s:
            raise UnavailableError("The bridge did not start. See the log of `rota up`.")
        time.sleep(_POLL_INTERVAL_S)
