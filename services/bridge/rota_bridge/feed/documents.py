"""Renders feed documents, and caches each until one of its calendars changes."""

import asyncio
import gzip
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rota.formats.ical.exporter import ExportedRoutine, write_calendar
from rota.host.clock import get_now_ms
from rota.model import DailyWindow, Routine, Run
from rota.recurrence import to_local_time
from rota.recurrence.formatting.description import describe_schedule
from rota.telemetry import api
from rota.text import escape_invisible, format_usd
from rota.units import DAY_MS
from rota_bridge.feed.frequent import needs_summary, split_into_daily_series, summarize_by_day
from rota_bridge.feed.links import ALL_SESSIONS_FEED
from rota_bridge.feed.quiet_hours import FeedSchedules, apply_quiet_hours
from rota_bridge.time_format import format_timestamp
from rota_bridge.view_cache import ActiveRoutine, SessionView, ViewCache

# Quiet hours and DST transitions are expanded over a finite window, which must advance daily.
_CACHE_TTL_MS = DAY_MS


class FeedDocument(NamedTuple):
    """A rendered iCalendar feed and its HTTP entity tag."""

    # Compression is about 10:1, and nearly every client accepts gzip.
    gzipped_body: bytes
    etag: str


class FeedDocumentCache:
    """Caches the rendered document of each feed name, keyed by calendar revisions and date."""

    def __init__(self, view_cache: ViewCache, *, include_actions: bool) -> None:
        self._view_cache, self._include_actions = view_cache, include_actions
        self._cache: dict[str, tuple[object, FeedDocument]] = {}
        # Concurrent requests share one rendering.
        self._render_lock = asyncio.Lock()

    async def get(self, name: str) -> FeedDocument | None:
        async with self._render_lock:
            views = await self._view_cache.get_views("" if name == ALL_SESSIONS_FEED else name)
            if not views and name != ALL_SESSIONS_FEED:
                self._cache.pop(name, None)
                return None
            cache_key = (
                get_now_ms() // _CACHE_TTL_MS,
                [(view.session, view.calendar_id, view.revision) for view in views],
            )
            if name not in self._cache or self._cache[name][0] != cache_key:
                with api.start_span("feed.write", {"rota.sessions": len(views)}):
                    self._cache[name] = (
                        cache_key,
                        await asyncio.to_thread(self._render_document, name, views),
                    )
            return self._cache[name][1]

    def _render_document(self, name: str, views: Sequence[SessionView]) -> FeedDocument:
        title = "Rota" if name == ALL_SESSIONS_FEED else f"Rota: {name}"
        events = (
            event
            for view in views
            for active_routine in view.routines
            for event in export_routine(
                view, active_routine, include_actions=self._include_actions, now_ms=get_now_ms()
            )
        )
        # Omit Rota's extension properties, which no client displays. Actions go in DESCRIPTION.
        body = write_calendar(
            events, name=title, now_ms=get_now_ms(), include_actions=False
        ).encode()
        etag = f'W/"{hashlib.sha256(body).hexdigest()[:32]}"'
        return FeedDocument(gzip.compress(body, compresslevel=3), etag)


def export_routine(
    view: SessionView, active_routine: ActiveRoutine, *, include_actions: bool, now_ms: int
) -> Iterator[ExportedRoutine]:
    """Yield the iCalendar events of `active_routine`, with quiet hours applied."""
    routine = active_routine.routine
    lines = [f"Session: {view.session}"]
    schedules, policy = FeedSchedules(routine.schedule), view.policy
    is_summary = needs_summary(routine.schedule, now_ms)
    if is_summary:
        lines.append(f"Schedule: {describe_schedule(routine.schedule)}")
    if routine.action:
        lines += _format_last_run(active_routine.last_run, routine.schedule.zone)
    if policy.quiet and active_routine.respects_quiet_hours:
        lines.append(f"Quiet hours, when work waits: {policy.quiet} {policy.zone}")
        schedules = apply_quiet_hours(
            routine.schedule,
            DailyWindow.parse(policy.quiet),
            policy.zone,
            today=to_local_time(now_ms, policy.zone).date(),
            max_late_ms=routine.max_late_ms,
        )
    if include_actions:
        lines += _format_actions(routine)
    # Two calendars may contain the same routine id, and clients merge events with equal UIDs.
    unique_id, description = f"{routine.id}.{view.calendar_id}", escape_invisible("\n".join(lines))
    if not is_summary:
        for index, series in enumerate(split_into_daily_series(schedules.on_time)):
            series_id = f"series{index}.{unique_id}" if index else unique_id
            yield ExportedRoutine(replace(routine, id=series_id, schedule=series), description)
    elif dates := summarize_by_day(schedules.on_time, now_ms):
        summary = replace(routine, all_day=True, duration_ms=DAY_MS, remind_min=())
        yield ExportedRoutine(replace(summary, id=unique_id, schedule=dates), description)
    if schedules.deferred:
        yield ExportedRoutine(
            replace(routine, id=f"held.{unique_id}", schedule=schedules.deferred), description
        )


def _format_last_run(run: Run | None, zone: str) -> Iterator[str]:
    if run is None:
        yield "It has not run yet."
        return
    cost = f", estimated cost {format_usd(run.cost_usd)}" if run.woke else ""
    yield f"Last run: {run.outcome.value}, {format_timestamp(run.due_ms, zone)}{cost}"
    yield from filter(None, (run.reason, run.result))


def _format_actions(routine: Routine) -> Iterator[str]:
    yield from (f"Check: {check}" for check in routine.checks)
    action_texts = {"Prompt": routine.prompt, "Run": routine.run, "Notify": routine.notify}
    yield from (f"{label}: {text}" for label, text in action_texts.items() if text)
