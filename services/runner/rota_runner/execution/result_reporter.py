"""Sends the notifications and notices that a finished run causes."""

from rota.model import Action, NoticeKind, Outcome, ReportMode, Routine, Run
from rota.text import format_count, shorten_id
from rota_runner.execution.notices import SessionNotifier, quote_title
from rota_runner.notifications.messages import Notification, NotificationKind
from rota_runner.notifications.outbox import Outbox
from rota_runner.rules.outcomes import FailureCategory, RunResult
from rota_runner.rules.reporting import NotificationDecision, ReportingContext, decide_notification
from rota_runner.state.series import ActiveRun, ScheduledSeries
from rota_runner.store.incidents import IncidentRepository


class ResultReporter:
    """Applies `decide_notification` to each run, and opens and closes its series' incidents."""

    def __init__(
        self,
        session_name: str,
        notifier: SessionNotifier,
        incidents: IncidentRepository,
        outbox: Outbox,
    ) -> None:
        self._name, self._notifier = session_name, notifier
        self._incidents, self._outbox = incidents, outbox

    def report_result(self, active_run: ActiveRun, run_result: RunResult) -> None:
        """Call after `finish_run` has updated the series' progress."""
        series, run = active_run.series, active_run.entry.run
        self._report_failure_category(series, run_result)
        self._report_recovery(series, run)
        is_failure = run.outcome in (Outcome.FAILED, Outcome.INTERRUPTED)
        is_last = is_failure and series.timing is not None and series.get_pending_due_ms() is None
        context = ReportingContext(
            action=series.action, report=series.routine.report, is_last_occurrence=is_last
        )
        match decide_notification(run_result, series.progress.consecutive_failures, context):
            case NotificationDecision.REPLY:
                self._post_reply(active_run, series.routine.title, run_result.reply)
            case NotificationDecision.FAILURE:
                output = _format_requested_output(series.routine, run_result)
                body = _format_sentence(run.reason) + output
                self._post_reply(active_run, f"{quote_title(series)} failed", body)
            case NotificationDecision.ALERT:
                self._report_failing(series, run, is_last_occurrence=is_last)

    def _post_reply(self, active_run: ActiveRun, title: str, body: str) -> None:
        kind, title = NotificationKind.REPLY, f"{self._name}: {title}"
        self._outbox.post(build_run_notification(active_run, kind, title, body))

    def _report_failure_category(self, series: ScheduledSeries, run_result: RunResult) -> None:
        category, subject = run_result.failure_category, f"denied/{series.key}"
        if run_result.blocker:
            self._notifier.report_blocker(series, run_result.blocker)
        elif category is FailureCategory.NO_CAGE:
            self._notifier.report_cage_unavailable(run_result.reason)
        elif category is FailureCategory.DENIED:
            if self._incidents.open(self._name, subject, run_result.reason):
                title = f"{quote_title(series)} could not finish"
                text = _format_sentence(run_result.reason)
                self._notifier.publish_notice(
                    NoticeKind.INCONCLUSIVE, title, text, series=series, subject=subject
                )
        elif run_result.outcome is Outcome.OK:
            self._incidents.close(self._name, subject)

    def _report_recovery(self, series: ScheduledSeries, run: Run) -> None:
        is_success = run.outcome in (Outcome.OK, Outcome.UNCHANGED)
        if is_success and self._incidents.close(self._name, f"failing/{series.key}"):
            title = f"{quote_title(series)} works again"
            text = f"Its latest run in {self._name} ended {run.outcome}."
            self._notifier.publish_notice(NoticeKind.RECOVERED, title, text, series=series)

    def _report_failing(
        self, series: ScheduledSeries, run: Run, *, is_last_occurrence: bool
    ) -> None:
        subject = f"failing/{series.key}"
        if not self._incidents.open(self._name, subject):
            return
        verb = "was interrupted" if run.outcome is Outcome.INTERRUPTED else "failed"
        title = f"{quote_title(series)} {verb}"
        if (failure_count := series.progress.consecutive_failures) > 1:
            title += f" {format_count(failure_count, 'time')} in a row"
        advice = (
            "It is not due again; `rota run` starts it once more."
            if is_last_occurrence
            else "You will hear of it next when it works again."
        )
        short_id = shorten_id(series.routine.id)
        text = f"{_format_sentence(run.reason)} {advice} See `rota runs {short_id}`."
        self._notifier.publish_notice(
            NoticeKind.FAILING, title, text, series=series, subject=subject
        )


def build_run_notification(
    active_run: ActiveRun, kind: NotificationKind, title: str, body: str
) -> Notification:
    """Return a notification with the run's id, so that a run posts at most one."""
    run = active_run.entry.run
    return Notification(
        id=run.id,
        kind=kind,
        session=active_run.entry.session,
        routine=run.routine,
        title=title,
        body=body,
        page=f"routines/{run.routine}" if active_run.series.has_calendar_event else "",
    )


def _format_requested_output(routine: Routine, run_result: RunResult) -> str:
    """Return a failed command's output for its message, if the routine reports its output."""
    is_requested = routine.action is Action.RUN and routine.report is ReportMode.ALWAYS
    return f"\n\n{run_result.reply}" if is_requested and run_result.reply else ""


def _format_sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:].rstrip('.')}."
