"""Selects the session of each imported job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rota.client import connection
from rota.errors import BadInputError, UnavailableError
from rota.formats.import_collector import CollectedJob
from rota.host import clock
from rota.session_name import SessionName
from rota.v1.session_pb2 import Session


@dataclass(frozen=True)
class SessionRouter:
    """Selects the destination session of each imported job."""

    sessions: Sequence[Session]
    default_session: str
    session_by_agent: Mapping[str, str]

    @staticmethod
    def load(session: str, session_by_agent: Mapping[str, str], dry_run: bool) -> "SessionRouter":
        try:
            sessions = list(connection.list_sessions())
        except UnavailableError:
            if not dry_run:
                raise
            sessions = []
        return SessionRouter(sessions, session, session_by_agent)

    def _filter_by_name(self, name: str) -> list[Session]:
        query = SessionName.parse(name)
        return [
            session
            for session in self.sessions
            if not name or query.matches(session.machine, session.announcement.name)
        ]

    def list_default_sessions(self) -> list[Session]:
        return self._filter_by_name(self.default_session)

    @property
    def default_zone(self) -> str:
        zones = {session.policy.zone for session in self.list_default_sessions()} - {""}
        return zones.pop() if len(zones) == 1 else clock.get_local_zone()

    def select_session(self, agent: str) -> str:
        """Return the session name for the jobs of `agent`, or "" if it is ambiguous."""
        same_name_session = agent if agent and self._filter_by_name(agent) else ""
        only_session = self.sessions[0].full_name if len(self.sessions) == 1 else ""
        return (
            self.session_by_agent.get(agent)
            or self.default_session
            or same_name_session
            or only_session
        )

    def group_jobs(self, jobs: Sequence[CollectedJob]) -> dict[str, list[CollectedJob]]:
        """Return `jobs` by session name. The name is "" for those whose session is ambiguous."""
        jobs_by_session: dict[str, list[CollectedJob]] = {}
        for job in jobs:
            jobs_by_session.setdefault(self.select_session(job.agent), []).append(job)
        return jobs_by_session

    def build_ambiguity_error(self, jobs: Sequence[CollectedJob]) -> BadInputError:
        agent = max(job.agent for job in jobs)
        map_hint = f", or --map {agent}=SESSION for each agent" if agent else ""
        session_names = ", ".join(session.full_name for session in self.sessions)
        return BadInputError(
            f"Nothing was imported. Give --session{map_hint}. There are: {session_names}."
        )
