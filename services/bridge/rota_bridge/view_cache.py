"""Caches each session's active routines, and refetches them when the calendar revision changes."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from rota.model import Policy, Routine, Run
from rota.rpc.convert import from_message
from rota.v1.bridge_pb2 import GetViewsRequest, ViewPage
from rota_bridge.sync_client import SyncClient


class ActiveRoutine(NamedTuple):
    """A routine that is scheduled to run, with its last run."""

    routine: Routine
    written_ms: int
    last_run: Run | None
    respects_quiet_hours: bool = True


@dataclass(frozen=True, kw_only=True)
class SessionView:
    """A session's policy and active routines at one calendar revision."""

    session: str
    machine_id: str
    calendar_id: str
    revision: int
    policy: Policy
    routines: tuple[ActiveRoutine, ...]


class ViewCache:
    """Caches session views by calendar id. Sync omits the routines of unchanged revisions."""

    def __init__(self, sync_client: SyncClient, *, include_actions: bool = False) -> None:
        self._sync_client, self._include_actions = sync_client, include_actions
        self._cached_views: dict[str, SessionView] = {}

    async def get_views(self, session: str = "") -> list[SessionView]:
        """Return the current view of `session` ("machine/name"), or all views if it is empty."""
        cached_views = {
            calendar_id: view
            for calendar_id, view in self._cached_views.items()
            if session in ("", view.session)
        }
        revisions = {calendar_id: view.revision for calendar_id, view in cached_views.items()}
        request = GetViewsRequest(
            session=session, actions=self._include_actions, known_revisions=revisions
        )
        views = {}
        for calendar_id, pages in groupby(
            await self._sync_client.get_view_pages(request), lambda page: page.calendar_id
        ):
            views[calendar_id] = await _build_view(list(pages), cached_views.get(calendar_id))
        self._cached_views = {
            calendar_id: view
            for calendar_id, view in self._cached_views.items()
            if calendar_id not in cached_views
        } | views
        return list(views.values())


async def _build_view(pages: list[ViewPage], cached_view: SessionView | None) -> SessionView:
    first_page = pages[0]
    if cached_view and cached_view.revision == first_page.revision:
        return replace(cached_view, session=first_page.session)
    routines: list[ActiveRoutine] = []
    for page in pages:
        routines += _iter_active_routines(page)
        await asyncio.sleep(0)
    return SessionView(
        session=first_page.session,
        machine_id=first_page.machine_id,
        calendar_id=first_page.calendar_id,
        revision=first_page.revision,
        policy=Policy(zone=first_page.zone, quiet=first_page.quiet),
        routines=tuple(routines),
    )


def _iter_active_routines(page: ViewPage) -> Iterable[ActiveRoutine]:
    for message in page.routines:
        last_run = from_message(message.last_run, Run) if message.HasField("last_run") else None
        routine = from_message(message.routine, Routine)
        yield ActiveRoutine(routine, message.written_ms, last_run, message.keeps_quiet_hours)
