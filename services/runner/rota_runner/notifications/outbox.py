"""Messages for the owner, with the state of their delivery to each target."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from rota.telemetry import api
from rota.units import HOUR_MS
from rota_runner.notifications.messages import (
    MAX_MESSAGES_PER_HOUR,
    REMINDER_KINDS,
    Notification,
    NotificationKind,
    NotificationTarget,
    sanitize_body,
    sanitize_title,
)
from rota_runner.notifications.retry_policy import MAX_RETRY_DELAY_MS, compute_next_attempt_ms
from rota_runner.runtime.clock import WallClock
from rota_runner.store.database import Database
from rota_runner.store.event_log import EventLog

_MESSAGE_COLUMNS = "id, session, kind, at_ms, title, body, link, trace, attempts"
_PENDING_SQL = (
    "FROM deliveries INDEXED BY deliveries_unsent JOIN messages ON id = message "
    "WHERE state != 'sent' AND state = 'pending' AND target = ?"
)
_IS_REMINDER_SQL = f"kind IN {tuple(kind.value for kind in REMINDER_KINDS)}"


class PendingDelivery(NamedTuple):
    """One message that is waiting for delivery to one target."""

    id: str
    session: str
    kind: str
    posted_ms: int
    title: str
    body: str
    link: str
    traceparent: str
    attempt_count: int


class DeliveryBacklog(NamedTuple):
    """Counts of undelivered messages, and the most recent delivery error."""

    pending_count: int
    failed_count: int
    last_error: str


class Outbox:
    """Stores notifications and their delivery state, and applies the hourly limits."""

    def __init__(
        self, database: Database, clock: WallClock, event_log: EventLog, console_url: str
    ) -> None:
        self._db, self._clock, self._event_log = database, clock, event_log
        self._console_url = console_url.rstrip("/")
        self.targets: dict[str, NotificationTarget] = {}
        self.on_post: Callable[[], None] = lambda: None

    def set_targets(self, targets: list[NotificationTarget]) -> None:
        previous_targets, self.targets = self.targets, {target.name: target for target in targets}
        unsent_table = "deliveries INDEXED BY deliveries_unsent"
        for (name,) in self._db.read(
            f"SELECT DISTINCT target FROM {unsent_table} WHERE state != 'sent'"
        ):
            if name not in self.targets:
                self._db.write(
                    f"DELETE FROM {unsent_table} WHERE state != 'sent' AND target = ?", name
                )
            elif previous_targets.get(name) != self.targets[name]:
                self.retry_now(name)

    def post(self, message: Notification) -> bool:
        """Queue a message for every target, and return False if it was posted before."""
        now_ms = self._clock.get_now_ms()
        is_withheld = bool(self.targets) and self._is_rate_limited(message, now_ms)
        link = self._console_url and message.page and f"{self._console_url}/{quote(message.page)}"
        should_send = bool(self.targets) and not is_withheld
        if not self._db.write(
            "INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(
                message.id,
                message.session,
                message.routine,
                message.kind.value,
                now_ms,
                is_withheld,
            ),
            *(
                sanitize_title(message.title),
                sanitize_body(message.body) if should_send else "",
                link,
            ),
            api.get_traceparent(),
        ):
            return False
        if is_withheld:
            self._post_overflow_notification(message, now_ms)
        elif should_send:
            for name in self.targets:
                sql = "INSERT INTO deliveries VALUES (?, ?, 'pending', 0, 0, '')"
                self._db.write(sql, message.id, name)
            self.on_post()
        return True

    def commit(self) -> None:
        """Make all pending writes durable, so that a crash cannot roll back a sent message."""
        self._db.commit()

    def list_due(self, target: str, *, reminders_only: bool, limit: int) -> list[PendingDelivery]:
        now_ms = self._clock.get_now_ms()
        # `next_ms` beyond the maximum retry delay means that the clock has since been set back.
        sql = f"SELECT {_MESSAGE_COLUMNS} {_PENDING_SQL} AND (next_ms <= ? OR next_ms > ?)"
        sql += f" AND {_IS_REMINDER_SQL}" * reminders_only + " ORDER BY deliveries.rowid LIMIT ?"
        rows = self._db.read(sql, target, now_ms, now_ms + MAX_RETRY_DELAY_MS, limit)
        return [PendingDelivery(*row) for row in rows]

    def get_next_attempt_ms(self, target: str, *, reminders_only: bool) -> int | None:
        sql = f"SELECT min(next_ms) {_PENDING_SQL}" + f" AND {_IS_REMINDER_SQL}" * reminders_only
        next_attempt_ms: int | None = self._db.read_value(sql, target)
        return next_attempt_ms

    def mark_sent(self, message_id: str, target: str) -> None:
        self._update_delivery(message_id, target, "state = 'sent', error = ''")

    def record_failure(self, delivery: PendingDelivery, target: str, error: str) -> None:
        """Schedule the retry of `delivery`, or mark it failed if the retry policy has expired."""
        attempt_count = delivery.attempt_count + 1
        next_ms = compute_next_attempt_ms(
            attempt_count, delivery.posted_ms, self._clock.get_now_ms()
        )
        assignments = "state = ?, attempts = ?, next_ms = ?, error = ?"
        state = "pending" if next_ms else "failed"
        self._update_delivery(
            delivery.id, target, assignments, state, attempt_count, next_ms or 0, error
        )
        if attempt_count == 1 or not next_ms:
            event = "delivery.retrying" if next_ms else "delivery.gave_up"
            detail = f"{target}: {error}"
            self._event_log.add(
                event, detail, session=delivery.session, title=delivery.title, error=True
            )

    def retry_now(self, target: str) -> None:
        """Make all pending retries for `target` due now, after it has changed or recovered."""
        retrying_sql = f"SELECT deliveries.rowid {_PENDING_SQL} AND next_ms"
        if self._db.read_value(f"{retrying_sql} LIMIT 1", target):
            self._db.write(
                f"UPDATE deliveries SET next_ms = 0 WHERE rowid IN ({retrying_sql})", target
            )

    def cancel_reminders(self, session: str, routine: str) -> None:
        for target in self.targets:
            routine_sql = f"{_PENDING_SQL} AND session = ? AND routine = ? AND {_IS_REMINDER_SQL}"
            for (row_id,) in self._db.read(
                f"SELECT deliveries.rowid {routine_sql}", target, session, routine
            ):
                self._db.write("DELETE FROM deliveries WHERE rowid = ?", row_id)

    def drop_pending(self) -> None:
        self._db.write("DELETE FROM deliveries WHERE state = 'pending'")

    def get_delivery_state(self, message_id: str) -> str:
        """Return "pending", "sent", "failed" or "withheld", or "" if `message_id` is unknown."""
        if self._db.read_value("SELECT withheld FROM messages WHERE id = ?", message_id):
            return "withheld"
        rows = self._db.read("SELECT state FROM deliveries WHERE message = ?", message_id)
        return next((state for state in ("pending", "sent", "failed") if (state,) in rows), "")

    def get_backlog(self) -> DeliveryBacklog:
        """Count pending deliveries, and failed ones with no later success to the same target."""
        rows = self._db.read(
            "SELECT state, target, error FROM deliveries AS unsent INDEXED BY deliveries_unsent "
            "WHERE state != 'sent' AND (state = 'pending' OR NOT EXISTS ("
            "  SELECT 1 FROM deliveries WHERE rowid > unsent.rowid"
            "  AND target = unsent.target AND state = 'sent'"
            ")) ORDER BY rowid"
        )
        pending_count = sum(state == "pending" for state, _, _ in rows)
        errors = [f"{target}: {error}" for _, target, error in rows if error]
        return DeliveryBacklog(
            pending_count, len(rows) - pending_count, errors[-1] if errors else ""
        )

    def _update_delivery(
        self, message_id: str, target: str, assignments: str, *values: object
    ) -> None:
        sql = f"UPDATE deliveries SET {assignments} WHERE message = ? AND target = ?"
        self._db.write(sql, *values, message_id, target)

    def _is_rate_limited(self, message: Notification, now_ms: int) -> bool:
        recent_count = self._db.read_value(
            "SELECT count(*) FROM messages "
            "WHERE NOT withheld AND session = ? AND kind = ? AND at_ms BETWEEN ? AND ?",
            *(message.session, message.kind.value, now_ms - HOUR_MS + 1, now_ms),
        )
        return bool(recent_count >= MAX_MESSAGES_PER_HOUR[message.kind])

    def _post_overflow_notification(self, message: Notification, now_ms: int) -> None:
        sender = message.session or "this machine"
        overflow = Notification(
            id=f"overflow/{message.session}/{now_ms}",
            kind=NotificationKind.OVERFLOW,
            session=message.session,
            title=f"Too many messages from {sender}",
            body=f"More than {MAX_MESSAGES_PER_HOUR[message.kind]} came in an hour, so further "
            "ones are withheld until that slows. They are in `rota inbox` and `rota runs`.",
            page="inbox",
        )
        if not self._is_rate_limited(overflow, now_ms):
            self.post(overflow)
            self._event_log.add("delivery.withheld", overflow.body, session=message.session)
