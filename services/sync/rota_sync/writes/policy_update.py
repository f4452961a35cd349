"""Applies a `SetPolicyRequest` to a session's policy."""

from collections.abc import Callable
from dataclasses import replace

from rota.calendar.entries import builders
from rota.host.clock import get_local_zone
from rota.model import Author, DailyWindow, Policy, WritePolicy
from rota.recurrence import get_zone
from rota.rpc.convert import parse_enum
from rota.v1.advice_pb2 import Advice
from rota.v1.owner_pb2 import SetPolicyRequest
from rota_sync.advice_messages import build_advice
from rota_sync.fleet.state import FleetSession
from rota_sync.routines import advice
from rota_sync.routines.resolver import OWNER, CalendarResolver
from rota_sync.writes.secret_check import SecretChecker
from rota_sync.writes.writer import CalendarWriter

_QUIET_HOURS_OFF = ("", "off", "none")


class PolicyUpdater:
    """Signs the owner's changes to a session's policy."""

    def __init__(
        self,
        resolver: CalendarResolver,
        writer: CalendarWriter,
        secret_checker: SecretChecker,
        clock: Callable[[], int],
    ) -> None:
        self._resolver = resolver
        self._writer = writer
        self._secret_checker = secret_checker
        self._clock = clock

    async def check_for_secrets(self, session: FleetSession, request: SetPolicyRequest) -> None:
        """Raise if `request.responsibilities` contains a secret of `session`."""
        if text := request.responsibilities:
            await self._secret_checker.check_texts(session, {text: "The text of responsibilities"})

    async def set_policy(self, request: SetPolicyRequest) -> tuple[FleetSession, list[Advice]]:
        """Store the policy if `request` changes it. Return the session, and advice."""
        session = self._resolver.resolve_calendar(OWNER, request.session).session
        await self.check_for_secrets(session, request)
        # Resolved after the await, during which the calendar can have been replaced.
        calendar = self._resolver.resolve_calendar(OWNER, request.session)
        current = calendar.view.policy
        updated = update_policy(current, request)
        messages = []
        if updated != current:
            draft = builders.build_policy(updated, current)
            draft = calendar.view.policy_merge.attach_revision(draft)
            self._writer.append_entries([(calendar.log, draft)], Author.OWNER)
            messages += self._writer.list_delivery_advice(calendar)
        if (updated.max_wakes, updated.max_cost_usd) != (current.max_wakes, current.max_cost_usd):
            load = calendar.index.get_total_load(self._clock())
            messages += advice.list_load_advice(
                load, updated, cost_limits_hold=calendar.enforces_cost_limits
            )
        if updated.zone != current.zone and calendar.index.count_routines():
            messages.append(
                build_advice(
                    Advice.ROUTINE_ZONES_KEPT, "Routines keep the zone that they were saved with."
                )
            )
        return calendar.session, messages


def build_initial_policy(request: SetPolicyRequest) -> Policy:
    """Return the default policy in this machine's zone, with the fields that `request` sets."""
    return update_policy(Policy(zone=get_local_zone()), request)


def update_policy(policy: Policy, request: SetPolicyRequest) -> Policy:
    """Return `policy` with the fields that `request` sets, validated."""
    values = {field.name: value for field, value in request.ListFields() if field.name != "session"}
    if "zone" in values:
        values["zone"] = get_zone(request.zone).key
    if "quiet" in values:
        is_off = request.quiet.strip().lower() in _QUIET_HOURS_OFF
        values["quiet"] = "" if is_off else str(DailyWindow.parse(request.quiet[:100]))
    if "writes" in values:
        values["writes"] = parse_enum(WritePolicy, request.writes, field="writes")
    updated = replace(policy, **values)
    updated.validate()
    return updated
