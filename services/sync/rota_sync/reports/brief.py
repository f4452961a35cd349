"""Assembles the brief, the owner's daily summary."""

from collections.abc import Callable, Iterable, Sequence

from rota.model import Action, NoticeKind, Outcome, Run
from rota.rpc.convert import to_fields
from rota.v1.live_pb2 import (
    LiveCall,
    StatusRequest,
)
from rota.v1.owner_pb2 import Brief
from rota.v1.run_pb2 import RunDetail, Spend
from rota_sync.notices.inbox import MAX_NOTICES_LISTED, InboxReader
from rota_sync.reports.agenda import AgendaCache, DayRange, get_owner_zone
from rota_sync.reports.brief_text import format_brief
from rota_sync.reports.runner_queries import (
    RunnerQueries,
    RunnerReplies,
    find_session_status,
)
from rota_sync.reports.runs import build_run_detail
from rota_sync.routines.resolver import OWNER, CalendarResolver, SessionCalendar

MAX_RUNS = 2_000

_MAX_RUNS_COUNTED = 1_000_000
_SUMMED_FIELDS = ("runs", "wakes", "cost_usd", "reserved_usd", "unknown_cost_wakes", "wakes_saved")


class BriefReporter:
    """Implements `GetBrief` for the owner and the runner."""

    def __init__(
        self,
        resolver: CalendarResolver,
        runner_queries: RunnerQueries,
        inbox: InboxReader,
        clock: Callable[[], int],
    ) -> None:
        self._resolver = resolver
        self._runner_queries = runner_queries
        self._inbox = inbox
        self._clock = clock

    async def get_brief(self, session_name: str) -> Brief:
        """Summarize today for the session `session_name` or, if it is empty, for all sessions."""
        calendars = self._resolver.list_calendars(OWNER, session_name)
        replies = await self._runner_queries.query_machines(
            (calendar.session for calendar in calendars), LiveCall(status=StatusRequest(days=1))
        )
        brief = _summarize_day(calendars, replies, self._clock())
        open_items = self._inbox.list_items(session_name, open_only=True)
        request_items = [item for item in open_items if item.kind is NoticeKind.REQUEST]
        open_requests = [item.build_notice() for item in request_items[:MAX_NOTICES_LISTED]]
        for request in open_requests:
            brief.decisions.add(**to_fields(request))
        notes = [
            self._runner_queries.build_staleness_advice(machine).text
            for machine, reply in replies.items()
            if reply is None
        ]
        brief.text = format_brief(
            brief, open_requests, unread_count=len(open_items) - len(request_items), notes=notes
        )
        return brief


def _summarize_day(
    calendars: Sequence[SessionCalendar], replies: RunnerReplies, now_ms: int
) -> Brief:
    """Return a brief with the agenda, runs and spend of the owner's local day at `now_ms`."""
    today = DayRange.parse("", 1, get_owner_zone(calendars), now_ms)
    details, spends = list[RunDetail](), list[Spend]()
    for calendar in calendars:
        runs = calendar.log.list_runs(from_ms=today.starts_ms[0], before_ms=today.starts_ms[1])
        details += (
            build_run_detail(calendar, run) for run in runs if run.outcome is not Outcome.UNCHANGED
        )
        status = find_session_status(replies, calendar.session)
        spends += status.spend[-1:] if status else [_estimate_spend(calendar, runs)]
    return Brief(
        day=today.iso_dates[0],
        agenda=AgendaCache().build_agenda(calendars, today, now_ms),
        runs=sorted(details, key=lambda detail: detail.run.due_ms)[-MAX_RUNS:],
        spend=_sum_spend(today.iso_dates[0], spends),
    )


def _sum_spend(day: str, spends: Iterable[Spend]) -> Spend:
    spends = list(spends)
    return Spend(
        day=day, **{name: sum(getattr(spend, name) for spend in spends) for name in _SUMMED_FIELDS}
    )


def _estimate_spend(calendar: SessionCalendar, runs: Iterable[Run]) -> Spend:
    """Estimate spend from run summaries, which may lack the newest unchanged runs."""
    spend = Spend()
    for run in runs:
        routine_state = calendar.view.routines.get(run.routine)
        is_prompt = routine_state is not None and routine_state.routine.action is Action.PROMPT
        # A summary's count is untrusted, and the total must fit the protobuf field.
        count = min(run.count, _MAX_RUNS_COUNTED - spend.runs)
        spend.runs += count * (run.outcome is not Outcome.SKIPPED)
        spend.wakes += run.woke
        spend.cost_usd += run.cost_usd or 0
        spend.unknown_cost_wakes += run.woke and run.cost_usd is None
        spend.wakes_saved += count * (is_prompt and run.outcome is Outcome.UNCHANGED)
    return spend
