"""Assembles the health report of machines, sessions and routines."""

from collections.abc import Callable

from rota.text import format_count, format_duration
from rota.units import MINUTE_MS
from rota.v1.advice_pb2 import Advice
from rota.v1.live_pb2 import (
    LiveCall,
    LiveReply,
    SessionStatus,
    StatusRequest,
)
from rota.v1.owner_pb2 import Health
from rota_sync.advice_messages import add_advice, build_advice
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.state import FleetMachine, FleetSession
from rota_sync.fleet.targets import list_targets
from rota_sync.reports.routine_health import UNHEALTHY_STATES, iter_routine_health
from rota_sync.reports.runner_queries import (
    RunnerQueries,
    find_session_status,
)
from rota_sync.routines.advice import NO_TARGETS_ADVICE
from rota_sync.routines.resolver import OWNER, CalendarResolver

# Half the lifetime of an undo token, and far more than a response's latency.
MAX_SKEW_MS = 5 * MINUTE_MS


class HealthReporter:
    """Implements `Owner.GetHealth`."""

    def __init__(
        self,
        resolver: CalendarResolver,
        runner_queries: RunnerQueries,
        fleet: Fleet,
        keyring: Keyring,
        clock: Callable[[], int],
    ) -> None:
        self._resolver = resolver
        self._runner_queries = runner_queries
        self._fleet = fleet
        self._keyring = keyring
        self._clock = clock

    async def get_health(self, session_name: str) -> Health:
        """Report on the session `session_name` or, if it is empty, on all sessions."""
        sessions = self._resolver.list_sessions(OWNER, session_name)
        replies = await self._runner_queries.query_machines(
            (
                session
                for session in sessions
                if session.is_local or self._resolver.get_session_calendar(session)
            ),
            LiveCall(status=StatusRequest(days=1, check_services=True)),
            extra_machines=() if session_name else [self._fleet.local_machine],
        )
        report, now_ms = Health(), self._clock()
        for machine, reply in replies.items():
            self._add_machine_health(report, machine, reply)
        for session in sessions:
            self._add_session_health(report, session, find_session_status(replies, session), now_ms)
        report.defects.extend(filter(None, [self._fleet.removal_message]))
        if not list_targets(self._keyring):
            add_advice(report, [NO_TARGETS_ADVICE])
        report.healthy = not report.defects and not any(
            routine.state in UNHEALTHY_STATES for routine in report.routines
        )
        return report

    def _add_session_health(
        self, report: Health, session: FleetSession, status: SessionStatus | None, now_ms: int
    ) -> None:
        name, calendar = session.full_name, self._resolver.get_session_calendar(session)
        if calendar and calendar.log.is_claimed:
            errors = [calendar.refusal, *(status.defects if status else ())]
            report.defects.extend(f"{name}: {error}" for error in errors if error)
            report.routines.extend(iter_routine_health(calendar, status, now_ms))
        elif calendar:
            text = f"{name} has yet to take up its schedule."
            add_advice(report, [build_advice(Advice.SESSION_UNCLAIMED, text, session=name)])
        elif session.grant is None:
            text = f"{name} has no schedule: `rota session grant {name}`."
            add_advice(report, [build_advice(Advice.SESSION_UNGRANTED, text, session=name)])
        if calendar and (undelivered_count := len(calendar.log.list_undelivered_ids())):
            edits = format_count(undelivered_count, "edit")
            text = f"{name} has not yet received {edits}."
            add_advice(
                report,
                [
                    build_advice(
                        Advice.EDITS_UNDELIVERED, text, session=name, edit_count=undelivered_count
                    )
                ],
            )

    def _add_machine_health(
        self, report: Health, machine: FleetMachine, reply: LiveReply | None
    ) -> None:
        if reply is None and machine.is_local:
            report.defects.append(
                "This machine's runner does not answer. `rota up` or Compose restarts it; "
                "if this lasts over a minute, see its log."
            )
        elif reply is None:
            # A suspended laptop is not an error. Its routines become overdue if runs are missed.
            add_advice(report, [self._runner_queries.build_staleness_advice(machine)])
        else:
            status = reply.status
            report.defects.extend(_describe_clock_skew(machine.name, reply.clock_ms, self._clock()))
            report.defects.extend(f"{machine.name}: {error}" for error in status.defects)
            if status.deliveries_failed:
                failed_text = format_count(status.deliveries_failed, "notification")
                report.defects.append(
                    f"{machine.name} could not deliver {failed_text}. {status.delivery_error} "
                    "Try the targets with `rota notify test`."
                )
            elif status.deliveries_pending and status.delivery_error:
                pending_text = format_count(status.deliveries_pending, "notification")
                text = f"{machine.name} is retrying {pending_text}. {status.delivery_error}"
                add_advice(
                    report,
                    [
                        build_advice(
                            Advice.DELIVERIES_RETRYING,
                            text,
                            machine=machine.name,
                            delivery_count=status.deliveries_pending,
                        )
                    ],
                )


def _describe_clock_skew(machine_name: str, remote_ms: int, now_ms: int) -> list[str]:
    """Return an error if skew exceeds MAX_SKEW_MS, as expiry compares two machines' clocks."""
    if not remote_ms or abs(remote_ms - now_ms) <= MAX_SKEW_MS:
        return []
    skew = format_duration(round(abs(remote_ms - now_ms) / MINUTE_MS) * MINUTE_MS)
    direction = "ahead of" if remote_ms > now_ms else "behind"
    return [
        f"The clock of {machine_name} is {skew} {direction} this machine's. Requests, undo tokens "
        "and `rota run` may expire immediately. Correct the inaccurate clock."
    ]
