"""The entry point of every service: instance lock, logging, telemetry and signal handling."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

import grpc
import uvloop

from rota.errors import RotaError, StorageError
from rota.host.descriptors import SERVING_LIMIT, SPAWNING_LIMIT, raise_descriptor_limit
from rota.host.gc_tuning import raise_gc_threshold
from rota.host.locks import hold_exclusive_lock
from rota.host.paths import Home
from rota.host.services import (
    EXIT_CONFIG_ERROR,
    RESTORE_IN_PROGRESS_MARKER,
    SERVICES,
    SUPERVISED_VARIABLE,
    Service,
)
from rota.rpc.channels import open_async_channel
from rota.rpc.server import to_rota_error, unwrap_exception_group
from rota.telemetry import api, json_logging

log = logging.getLogger(__name__)

_REPORT_RETRY_S = 5.0

MainFunction = Callable[[Home], Coroutine[Any, Any, None]]


def run_service(service: Service, main: MainFunction) -> NoReturn:
    """Run `main` and exit the process. SIGTERM and SIGINT cancel it, so its cleanup runs."""
    os.umask(0o077)
    raise_descriptor_limit(SPAWNING_LIMIT if service == "runner" else SERVING_LIMIT)
    raise_gc_threshold()
    json_logging.configure_logging(service)
    home = Home.from_environment()
    conflict_message = f"Another {service} is already running on {home.root}. Stop it first."
    try:
        with (
            hold_exclusive_lock(
                home.get_state_directory(service) / "lock", error_message=conflict_message
            ),
            api.export_telemetry(service),
        ):
            if (home.get_state_directory(service) / RESTORE_IN_PROGRESS_MARKER).exists():
                raise StorageError(
                    "A restore was interrupted. Finish it: `rota backup --restore FILE --replace`."
                )
            uvloop.run(_run_until_stopped(service, main, home))
    except Exception as error:
        rota_error = to_rota_error(unwrap_exception_group(error), operation=service)
        log.error("service.failed", extra={"reason": str(rota_error)})
        sys.exit(1 if type(rota_error) is RotaError else EXIT_CONFIG_ERROR)
    sys.exit(0)


async def wait_forever() -> None:
    """Block until the current task is cancelled."""
    await asyncio.Event().wait()


async def _report_hang(service: Service, home: Home) -> None:
    """Have sync notify the owner that the previous process of `service` was killed as hung."""
    from rota.v1.supervision_pb2 import ReportHangRequest
    from rota.v1.supervision_pb2_grpc import SupervisionStub

    marker = home.get_hang_marker(service)
    request = ReportHangRequest(service=service, killed_ms=marker.stat().st_mtime_ns // 1_000_000)
    socket_path = home.get_sync_socket(SERVICES[service].sync_role)
    async with open_async_channel(socket_path) as channel:
        while marker.exists():
            try:
                await SupervisionStub(channel).ReportHang(request, wait_for_ready=True)
                marker.unlink()
            except grpc.RpcError:
                await asyncio.sleep(_REPORT_RETRY_S)


async def _run_until_stopped(service: Service, main: MainFunction, home: Home) -> None:
    loop = asyncio.get_running_loop()
    main_task = loop.create_task(main(home))
    if home.get_hang_marker(service).exists():
        report_task = loop.create_task(_report_hang(service, home))
        main_task.add_done_callback(lambda _: report_task.cancel())

    def request_stop() -> None:
        loop.remove_reader(0)
        if not main_task.cancelling():
            main_task.cancel()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, request_stop)
    if os.environ.pop(SUPERVISED_VARIABLE, ""):
        loop.add_reader(0, request_stop)
    with suppress(asyncio.CancelledError):
        await main_task
