"""Rejects text that contains a session's secret, before it is signed into a permanent log.

Only the session's runner has the secrets, so it performs the search. Text for an unresponsive
remote machine is saved unchecked, because owner devices must work offline.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from rota.errors import BadInputError, RotaError, UnavailableError
from rota.v1.live_pb2 import FindSecretRequest, LiveCall
from rota.v1.schedule_pb2 import Change, Draft
from rota.v1.session_pb2 import Announcement
from rota_sync.fleet.state import FleetSession
from rota_sync.live_calls import LiveCallRouter
from rota_sync.mesh.network import MeshNetwork
from rota_sync.routines.resolver import CalendarResolver, Caller

FIND_SECRET_TIMEOUT_S = 5.0
# At four bytes a character, two of these fit in one call across the mesh.
_MAX_BATCH_CHARS = 100_000
_LIST_FIELDS = ("checks", "attendees")
# Only the parsed values are stored, so these can be edited while the runner is stopped.
_PARSED_FIELDS = ("when", "zone", "until", "schedule", "missed", "report")


class SecretChecker:
    """Has runners search text for the secrets of their sessions."""

    def __init__(
        self, resolver: CalendarResolver, network: MeshNetwork, live_calls: LiveCallRouter
    ) -> None:
        self._resolver = resolver
        self._network = network
        self._live_calls = live_calls
        # The local sessions that have secrets, as the runner last announced them.
        self._local_session_names: set[str] = set()

    def update_local_sessions(self, announcements: Iterable[Announcement]) -> None:
        self._local_session_names = {
            announcement.name for announcement in announcements if announcement.has_secrets
        }

    async def check_changes(self, caller: Caller, changes: Sequence[Change]) -> None:
        """Raise if a text field of `changes` contains a secret of its session."""
        if not any(
            self._may_have_secrets(session) for session in self._resolver.list_sessions(caller)
        ):
            return
        sessions: dict[str, FleetSession] = {}
        texts: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for number, change in enumerate(changes, 1):
            if not change.HasField("put"):
                continue
            with suppress(RotaError):  # The coordinator reports an unresolvable change.
                if change.routine:
                    session = self._resolver.resolve_routine(
                        caller, change.session, change.routine
                    ).calendar.session
                else:
                    session = self._resolver.resolve_calendar(caller, change.session).session
                sessions[session.full_name] = session
                subject = (
                    f"routine {number:,} of {len(changes):,}" if changes[1:2] else "the routine"
                )
                for field, text in _list_texts(change.put):
                    texts[session.full_name].setdefault(text, f"The field `{field}` of {subject}")
        for name, session in sessions.items():
            await self.check_texts(session, texts[name])

    async def check_texts(self, session: FleetSession, texts: dict[str, str]) -> None:
        """Raise if a key of `texts` contains a secret. Its value labels it in the error."""
        if not self._may_have_secrets(session):
            return
        for batch in _split_batches(texts):
            call = LiveCall(find_secret=FindSecretRequest(session=session.name, texts=batch))
            try:
                async with asyncio.timeout(FIND_SECRET_TIMEOUT_S):
                    match = (await self._live_calls.call(session.machine, call)).find_secret
            except (RotaError, TimeoutError):
                if not session.is_local:
                    return
                raise UnavailableError(
                    "Nothing was saved: the runner does not answer, so the text cannot be checked "
                    f"for the secrets of {session.name}. Try again, or see `rota health`."
                ) from None
            if match.name and 0 <= match.text_index < len(batch):
                raise BadInputError(
                    f"{texts[batch[match.text_index]]} contains the value of the secret "
                    f"{match.name}, and a calendar is permanent. Write ${match.name} instead: "
                    f"commands and agents of {session.name} have it in their environment."
                )

    def _may_have_secrets(self, session: FleetSession) -> bool:
        if session.is_local:
            return session.name in self._local_session_names
        return self._network.is_reachable(session.machine)


def _list_texts(draft: Draft) -> Iterator[tuple[str, str]]:
    for field, value in draft.ListFields():
        if isinstance(value, str) and field.name not in _PARSED_FIELDS:
            yield field.name, value
        elif field.name in _LIST_FIELDS:
            yield field.name, "\n".join(value.values)
        elif field.name == "watch":
            yield field.name, "\n".join(value)


def _split_batches(texts: dict[str, str]) -> Iterator[list[str]]:
    batch: list[str] = []
    char_count = 0
    # A longer text exceeds its field's limit, and the coordinator rejects it.
    for text in (text for text in texts if 0 < len(text) <= _MAX_BATCH_CHARS):
        batch.append(text)
        if (char_count := char_count + len(text)) >= _MAX_BATCH_CHARS:
            yield batch
            batch, char_count = [], 0
    if batch:
        yield batch
