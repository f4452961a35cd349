"""Evaluates each machine's liveness when the fleet changes or a deadline passes."""

import asyncio

from rota.concurrency.events import wait_for_event
from rota.errors import BadInputError, UnavailableError
from rota.host.clock import get_now_ms
from rota.text import format_count, format_duration
from rota.units import DAY_MS
from rota.v1.bridge_pb2 import Overview, WatchSettings
from rota_bridge.component_status import ComponentStatus
from rota_bridge.liveness.rules import MonitoredMachine, evaluate_liveness
from rota_bridge.settings import SettingsStore
from rota_bridge.sync_client import SYNC_UNAVAILABLE_MESSAGE, SyncClient
from rota_bridge.view_cache import ViewCache

MIN_ALERT_DELAY_MS = 1_000
MAX_ALERT_DELAY_MS = 365 * DAY_MS
# No result is overdue before the alert delay has passed, so changes can be debounced.
_MAX_DEBOUNCE_MS = 10_000


def validate_settings(requested: WatchSettings, overview: Overview) -> WatchSettings:
    if requested.after_ms and not MIN_ALERT_DELAY_MS <= requested.after_ms <= MAX_ALERT_DELAY_MS:
        raise BadInputError(
            f"The alert delay is {requested.after_ms:,} ms. Give a duration from 1s to 365d.",
            field="after",
        )
    return requested


async def run_component(
    settings: SettingsStore, sync_client: SyncClient, status: ComponentStatus
) -> None:
    monitor = _LivenessMonitor(sync_client, status, settings.alert_delay_ms)
    async with asyncio.TaskGroup() as task_group:
        task_group.create_task(monitor.watch_overview())
        await monitor.run_evaluation_loop()


class _LivenessMonitor:
    def __init__(
        self, sync_client: SyncClient, status: ComponentStatus, alert_delay_ms: int
    ) -> None:
        self._sync_client, self._status, self._alert_delay_ms = sync_client, status, alert_delay_ms
        self._view_cache = ViewCache(sync_client)
        self._overview = Overview()
        self._changed = asyncio.Event()
        self._reachability_since_ms: dict[tuple[str, bool], int] = {}
        self._active_since_ms: dict[tuple[str, str], int] = {}

    async def watch_overview(self) -> None:
        async for overview in self._sync_client.watch_overview():
            states = [(machine.id, machine.reachable) for machine in overview.machines]
            self._reachability_since_ms = {
                state: self._reachability_since_ms.get(state, get_now_ms()) for state in states
            }
            self._overview = overview
            self._changed.set()
        raise UnavailableError(SYNC_UNAVAILABLE_MESSAGE)

    async def run_evaluation_loop(self) -> None:
        await self._changed.wait()
        while True:
            self._changed.clear()
            deadlines_ms = []
            for machine in await self._load_machines():
                report, next_check_ms = evaluate_liveness(
                    machine, now_ms=get_now_ms(), alert_delay_ms=self._alert_delay_ms
                )
                if report:
                    await self._sync_client.report_incident(report)
                if next_check_ms:
                    deadlines_ms.append(next_check_ms)
            machine_count_text = format_count(len(self._overview.machines), "machine")
            self._status.detail = (
                f"{machine_count_text}, told after {format_duration(self._alert_delay_ms)}"
            )
            self._status.mark_working()
            await asyncio.sleep(min(self._alert_delay_ms / 4, _MAX_DEBOUNCE_MS) / 1000)
            remaining_s = (min(deadlines_ms) - get_now_ms()) / 1000 if deadlines_ms else None
            await wait_for_event(self._changed, remaining_s)

    async def _load_machines(self) -> list[MonitoredMachine]:
        views, timestamp_ms = await self._view_cache.get_views(), get_now_ms()
        routine_keys = (
            (view.calendar_id, active_routine.routine.id)
            for view in views
            for active_routine in view.routines
        )
        self._active_since_ms = {
            key: self._active_since_ms.get(key, timestamp_ms) for key in routine_keys
        }
        incidents = self._overview.incidents
        return [
            MonitoredMachine(
                id=machine.id,
                name=machine.name,
                is_reachable=machine.reachable,
                last_contact_ms=machine.last_contact_ms,
                reachability_since_ms=self._reachability_since_ms[machine.id, machine.reachable],
                views=[view for view in views if view.machine_id == machine.id],
                active_since_ms=self._active_since_ms,
                notified_ms={
                    incident.kind: incident.notified_ms
                    for incident in incidents
                    if incident.subject == machine.id
                },
            )
            for machine in self._overview.machines
        ]
