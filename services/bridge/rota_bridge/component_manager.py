"""Runs the enabled components, and restarts a failed one without affecting the others."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

from rota.concurrency.backoff import ExponentialBackoff
from rota.concurrency.events import wait_for_event
from rota.errors import RotaError
from rota.host.clock import get_now_ms
from rota.rpc.server import to_rota_error, unwrap_exception_group
from rota.rpc.service_main import wait_forever
from rota.v1.bridge_pb2 import BridgeSettings, Overview, WatchSettings
from rota_bridge.component_status import ComponentStatus
from rota_bridge.settings import (
    COMPONENT_NAMES,
    ComponentName,
    SettingsStore,
    get_component_settings,
)
from rota_bridge.sync_client import IncidentReport, SyncClient

INITIAL_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 15.0
# Long enough for the Configure response to report an unreachable node.
_STARTUP_TIMEOUT_S = 3.0

# A module is imported when its component is first enabled.
_COMPONENT_MODULES = {
    "feed": "feed.server",
    "loam": "transports.loam",
    "waku": "transports.waku",
    "watch": "liveness.monitor",
}
_COMPONENT_TITLES = {
    "feed": "The calendar feed",
    "loam": "The Loam bearer",
    "waku": "The delivery node",
    "watch": "The watch on silence",
}


class Component(Protocol):
    """The functions that every component module defines."""

    def validate_settings(self, requested: Any, overview: Overview) -> Any:
        """Return the normalized settings to store, or raise a RotaError if they are invalid."""

    def run_component(
        self, settings: SettingsStore, sync_client: SyncClient, status: ComponentStatus
    ) -> Awaitable[None]: ...


@dataclass
class _RunningComponent:
    status: ComponentStatus
    task: asyncio.Task[None]


class ComponentManager:
    """Starts, stops and reconfigures the components, and reports their failures to sync."""

    def __init__(self, settings: SettingsStore, sync_client: SyncClient) -> None:
        self._settings, self._sync_client = settings, sync_client
        self._components: dict[ComponentName, _RunningComponent] = {}
        self._machine_role = ""
        self._started = asyncio.Event()
        self._configure_lock = asyncio.Lock()

    async def run(self) -> None:
        self._machine_role = (await self._sync_client.get_overview(timeout_s=None)).role
        try:
            for name in COMPONENT_NAMES:
                self._start_component(name)
            self._started.set()
            await wait_forever()
        finally:
            for name in COMPONENT_NAMES:
                await self._stop_component(name)

    async def get_statuses(self) -> dict[ComponentName, ComponentStatus]:
        """Return the status of each enabled component."""
        await wait_for_event(self._started, _STARTUP_TIMEOUT_S)
        return {name: component.status for name, component in self._components.items()}

    async def configure(self, name: ComponentName, settings: BridgeSettings) -> None:
        self._settings.require_no_override(name)
        overview = await self._sync_client.get_overview()
        await self._started.wait()
        requested = get_component_settings(settings, name)
        if name == "watch" and (requested is None or requested.off):
            requested = WatchSettings(off=True) if self._machine_role == "bridge" else None
        async with self._configure_lock:
            # Stop first: the running component may be bound to the requested address.
            await self._stop_component(name)
            try:
                self._settings.set_component_settings(
                    name,
                    requested and _import_component(name).validate_settings(requested, overview),
                )
            finally:
                self._start_component(name)
            for component in self._components.values():
                component.status.changed.set()  # The alert delay may have changed.
        if started_component := self._components.get(name):
            await wait_for_event(started_component.status.startup_finished, _STARTUP_TIMEOUT_S)
        else:
            await self._sync_client.report_incident(_build_recovery_report(name, "was turned off"))

    def _is_enabled(self, name: ComponentName) -> bool:
        component_settings = get_component_settings(self._settings.current, name)
        if name == "watch":
            return (
                not component_settings.off if component_settings else self._machine_role == "bridge"
            )
        return component_settings is not None

    def _start_component(self, name: ComponentName) -> None:
        if self._is_enabled(name):
            status = ComponentStatus(name)
            task = asyncio.create_task(self._supervise_component(name, status))
            self._components[name] = _RunningComponent(status, task)

    async def _stop_component(self, name: ComponentName) -> None:
        if component := self._components.pop(name, None):
            component.task.cancel()
            await asyncio.wait([component.task])

    async def _supervise_component(self, name: ComponentName, status: ComponentStatus) -> None:
        async with asyncio.TaskGroup() as task_group:
            task_group.create_task(self._run_report_loop(name, status))
            await _run_with_retries(
                lambda: _import_component(name).run_component(
                    self._settings, self._sync_client, status
                ),
                status,
            )

    async def _run_report_loop(self, name: ComponentName, status: ComponentStatus) -> None:
        """Report a state once it has lasted `alert_delay_ms`, which suppresses flapping."""
        await status.startup_finished.wait()
        while True:
            status.changed.clear()
            remaining_s = (
                status.state_since_ms + self._settings.alert_delay_ms - get_now_ms()
            ) / 1000
            if remaining_s > 0:
                await wait_for_event(status.changed, remaining_s)
                continue
            try:
                await self._sync_client.report_incident(_build_status_report(name, status))
            except RotaError:
                await asyncio.sleep(MAX_RETRY_DELAY_S)
            else:
                await status.changed.wait()


async def _run_with_retries(
    operation: Callable[[], Awaitable[None]], status: ComponentStatus
) -> None:
    task = asyncio.current_task()
    assert task
    backoff = ExponentialBackoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
    while True:
        try:
            # Use a separate task: a failed TaskGroup leaves its parent task marked as cancelled.
            await asyncio.ensure_future(operation())
        except Exception as error:
            if task.cancelling():
                raise asyncio.CancelledError from error
            if status.state == "working":
                backoff.reset()
            rota_error = to_rota_error(
                unwrap_exception_group(error), operation=f"the bridge's {status.component_name}"
            )
            status.mark_failing(str(rota_error))
        await asyncio.sleep(backoff.advance())


def _import_component(name: ComponentName) -> Component:
    return import_module(f"rota_bridge.{_COMPONENT_MODULES[name]}")


def _build_status_report(name: ComponentName, status: ComponentStatus) -> IncidentReport:
    if not status.error_message:
        return _build_recovery_report(name, "works again")
    text = f"{status.error_message} Routines and the mesh go on. `rota bridge status` shows more."
    return IncidentReport("broken", name, False, f"{_COMPONENT_TITLES[name]} is failing", text)


def _build_recovery_report(name: ComponentName, title_suffix: str) -> IncidentReport:
    return IncidentReport(
        "broken", name, True, f"{_COMPONENT_TITLES[name]} {title_suffix}", "There is nothing to do."
    )
