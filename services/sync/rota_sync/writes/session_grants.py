"""Grants, moves and revokes the calendars of sessions."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from rota.errors import BadInputError
from rota.v1 import fleet_pb2, session_pb2
from rota.v1.advice_pb2 import Advice
from rota.v1.owner_pb2 import SetPolicyRequest
from rota_sync.advice_messages import add_advice, build_advice
from rota_sync.fleet import grants
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.state import FleetSession
from rota_sync.fleet.writer import FleetWriter
from rota_sync.mesh.network import MeshNetwork
from rota_sync.storage.replica import Replica
from rota_sync.writes.policy_update import PolicyUpdater, build_initial_policy, update_policy

# A reachable machine claims its calendar within a few round trips.
CLAIM_TIMEOUT_S = 5.0


class SessionGrants:
    """Implements `Fleet.Grant` and `Fleet.Revoke`."""

    def __init__(
        self,
        fleet: Fleet,
        fleet_writer: FleetWriter,
        replica: Replica,
        network: MeshNetwork,
        policy_updater: PolicyUpdater,
        describe_session: Callable[[FleetSession], session_pb2.Session],
    ) -> None:
        self._fleet = fleet
        self._fleet_writer = fleet_writer
        self._replica = replica
        self._network = network
        self._policy_updater = policy_updater
        self._describe_session = describe_session

    async def grant(self, request: fleet_pb2.GrantRequest) -> session_pb2.Session:
        """Write the grant, then wait up to CLAIM_TIMEOUT_S for a reachable machine's claim."""
        self._fleet.identity.require_owner()
        await self._policy_updater.check_for_secrets(
            self._fleet.get_session(request.session), request.policy
        )
        # Looked up after the await, during which the session can have changed.
        session = self._fleet.get_session(request.session)
        policy = build_initial_policy(request.policy) if request.policy.ListFields() else None
        if request.new_calendar:
            advice = grants.move_schedule(self._fleet_writer, session, source=request.from_session)
        elif request.from_session:
            raise BadInputError("--from requires --new-calendar.", field="from_session")
        else:
            advice = grants.grant_schedule(self._fleet_writer, session, policy)
        if self._network.is_reachable(session.machine):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wait_until_claimed(session.full_name), CLAIM_TIMEOUT_S)
        if policy:
            await self._update_existing_policy(session.full_name, request.policy)
        return self._build_session_response(
            session, advice, deferred_effect="takes up its schedule"
        )

    def revoke(self, session_name: str) -> session_pb2.Session:
        session = self._fleet.get_session(session_name)
        return self._build_session_response(
            session, grants.revoke_schedule(self._fleet_writer, session), deferred_effect="stops"
        )

    async def _update_existing_policy(self, full_name: str, request: SetPolicyRequest) -> None:
        """Apply `request` to a calendar that kept an earlier policy: a repaired or moved one."""
        calendar = self._fleet.find_calendar(self._fleet.get_session(full_name))
        if calendar and update_policy(calendar.view.policy, request) != calendar.view.policy:
            request.session = full_name
            await self._policy_updater.set_policy(request)

    def _build_session_response(
        self, session: FleetSession, advice: list[Advice], *, deferred_effect: str
    ) -> session_pb2.Session:
        response = self._describe_session(self._fleet.get_session(session.full_name))
        add_advice(response, advice)
        if not response.reachable:
            text = (
                f"{response.machine} cannot be reached now. {session.name} {deferred_effect} "
                "when this arrives there."
            )
            add_advice(
                response, [build_advice(Advice.MACHINE_UNREACHABLE, text, machine=response.machine)]
            )
        return response

    async def _wait_until_claimed(self, name: str) -> None:
        changed = asyncio.Event()
        unsubscribe = self._replica.subscribe(lambda _: changed.set())
        try:
            while self._fleet.get_session_state(self._fleet.get_session(name)) == "granted":
                changed.clear()
                await changed.wait()
        finally:
            unsubscribe()
