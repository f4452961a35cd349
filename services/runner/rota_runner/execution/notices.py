"""Creates notices and routes them to the inbox, the notification targets and the conversation."""

from collections.abc import Callable

from rota.model import Notice, NoticeKind
from rota.model.run import compute_run_id
from rota.session_name import SessionName
from rota.text import quote_name, to_single_line
from rota_runner.calendar_publisher import CalendarPublisher
from rota_runner.notifications.messages import build_notice_notification
from rota_runner.notifications.outbox import Outbox
from rota_runner.rules.run_conditions import UNAPPROVED_REASON, BlockerCause, RunBlocker
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.store.conversations import ConversationMessage, ConversationRepository
from rota_runner.store.event_log import EventLog
from rota_runner.store.incidents import IncidentRepository

MAX_NOTICE_CHARS = 2_000


class NoticeRouter:
    """Forwards notices to the outbox and to conversations, for all sessions."""

    def __init__(
        self, clock: WallClock, outbox: Outbox, conversations: ConversationRepository
    ) -> None:
        self._clock, self._outbox, self._conversations = clock, outbox, conversations

    def push_notice(self, notice: Notice, session_name: str) -> None:
        """Queue `notice` once per id, and add it as a note for `session_name` unless that is ""."""
        if self._outbox.post(build_notice_notification(notice, session_name)) and session_name:
            title = "" if notice.text_has_title else f"{notice.title}\n"
            self.add_note(session_name, title + notice.text)

    def add_note(self, session_name: str, text: str) -> None:
        """Add an unread note for the session's next turn. It causes no wake."""
        message = ConversationMessage(self._clock.get_now_ms(), "note", text[:MAX_NOTICE_CHARS])
        self._conversations.add(session_name, message, unread=True)


class SessionNotifier:
    """Publishes one session's notices, once per incident. Call it inside `Database.atomic`."""

    def __init__(
        self,
        session: SessionState,
        *,
        get_machine_name: Callable[[], str],
        clock: WallClock,
        router: NoticeRouter,
        publisher: CalendarPublisher,
        incidents: IncidentRepository,
        event_log: EventLog,
    ) -> None:
        self._session, self._name = session, session.name
        self._get_machine_name, self._clock = get_machine_name, clock
        self._router, self._publisher = router, publisher
        self._incidents, self._event_log = incidents, event_log

    def publish_notice(
        self,
        kind: NoticeKind,
        title: str,
        text: str,
        *,
        series: ScheduledSeries | None = None,
        subject: str = "",
    ) -> None:
        """Publish a notice about `series`, if any. Closing the incident `subject` resolves it."""
        full_name = str(SessionName(self._get_machine_name(), self._name))
        now_ms, routine_id = self._clock.get_now_ms(), series.routine.id if series else ""
        notice = Notice(
            id=compute_run_id(full_name, kind.value, routine_id, title, now_ms),
            kind=kind,
            session=full_name,
            routine=routine_id if series and series.has_calendar_event else "",
            at_ms=now_ms,
            title=to_single_line(title),
            text=text[:MAX_NOTICE_CHARS],
        )
        self._publisher.enqueue_notice(self._name, notice)
        if subject:
            self._incidents.attach_notice(self._name, subject, notice.id)
        self._router.push_notice(notice, self._name)
        self._event_log.add(f"notice.{kind}", notice.title, session=self._name, routine=routine_id)

    def add_note(self, text: str) -> None:
        self._router.add_note(self._name, text)

    def report_blocker(self, series: ScheduledSeries, blocker: RunBlocker) -> None:
        """Publish a notice for `blocker` if its cause requires the owner's action."""
        if blocker.cause is BlockerCause.REFUSAL:
            self._report_refusal(series)
        elif blocker.cause is BlockerCause.CAP:
            self._report_cap(series, blocker)
        elif blocker.cause is BlockerCause.UNAPPROVED:
            self.request_approval(series)

    def request_approval(self, series: ScheduledSeries) -> None:
        """Have sync file an approval request. This repeats daily, because requests expire."""
        version, routine_id = series.routine_state.newest, series.routine.id
        fingerprint = f"{version.id} {self._session.get_current_cap_day()}"
        if self._incidents.open(self._name, f"asked/{routine_id}", fingerprint):
            self._publisher.enqueue_approval_request(self._name, routine_id)
        if self._incidents.open(self._name, f"unapproved/{routine_id}", version.id):
            title = quote_title(series)
            self.add_note(f"The commands of {title} are not run: {UNAPPROVED_REASON}.")

    def report_if_invalid(self, series: ScheduledSeries) -> None:
        version, subject = series.routine_state.newest, f"invalid/{series.key}"
        if not version.invalid or version.routine.removed:
            self._incidents.close(self._name, subject)
        elif self._incidents.open(self._name, subject, version.invalid):
            text = f"It will not run until it is edited. {version.invalid}"
            title = f"{quote_title(series)} is invalid"
            self.publish_notice(NoticeKind.REFUSAL, title, text, series=series, subject=subject)

    def report_cage_unavailable(self, reason: str) -> None:
        problem = f"The runs of {self._name} are waiting: {reason}"
        if self._incidents.open(self._name, "cage", problem=problem):
            title = f"The cage of {self._name} is absent"
            self.publish_notice(NoticeKind.FAILING, title, problem, subject="cage")

    def report_cage_available(self) -> None:
        if self._incidents.close(self._name, "cage"):
            title = f"The cage of {self._name} is back"
            self.publish_notice(NoticeKind.RECOVERED, title, "Runs go on.")

    def _report_refusal(self, series: ScheduledSeries) -> None:
        refusal = self._session.refusal
        if self._incidents.open(self._name, "refusal", refusal):
            title = f"The routines of {self._name} are refused"
            text = f"{quote_title(series)} did not run. {refusal}"
            self.publish_notice(NoticeKind.REFUSAL, title, text, subject="refusal")

    def _report_cap(self, series: ScheduledSeries, blocker: RunBlocker) -> None:
        name, day = self._name, self._session.get_current_cap_day()
        if self._incidents.open(name, f"cap/{blocker.cap_option}", day):
            text = (
                f"{quote_title(series)} did not run: {blocker.reason}. The cap resets at 00:00 "
                f"{self._session.policy.zone}. The owner can raise it: `rota session set {name} "
                f"--{blocker.cap_option} N`."
            )
            title = f"{name} has reached a daily cap"
            self.publish_notice(NoticeKind.CAP, title, text, series=series)


def quote_title(series: ScheduledSeries) -> str:
    return quote_name(series.routine.title)
