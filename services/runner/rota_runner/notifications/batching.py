"""Groups due deliveries into the notifications that are sent, and formats their text."""

from collections.abc import Iterator

from rota.text import format_count
from rota_runner.notifications.messages import REMINDER_KINDS, sanitize_body
from rota_runner.notifications.outbox import PendingDelivery

# If more are due at once, as after quiet hours or an outage, they are sent as one list of titles.
MAX_SEPARATE_MESSAGES = 20


def group_into_batches(deliveries: list[PendingDelivery]) -> Iterator[list[PendingDelivery]]:
    """Yield the batches to send. Reminders come first, each in its own batch."""
    yield from ([delivery] for delivery in deliveries if delivery.kind in REMINDER_KINDS)
    non_reminders = [delivery for delivery in deliveries if delivery.kind not in REMINDER_KINDS]
    if len(non_reminders) > MAX_SEPARATE_MESSAGES:
        yield non_reminders
    else:
        yield from ([delivery] for delivery in non_reminders)


def format_batch(batch: list[PendingDelivery]) -> tuple[str, str]:
    """Return the title and body of the notification for `batch`."""
    if len(batch) == 1:
        delivery = batch[0]
        return delivery.title, f"{delivery.body or delivery.title}\n\n{delivery.link}".strip()
    titles = "\n".join(f"- {delivery.title}" for delivery in reversed(batch))
    return (
        f"{format_count(len(batch), 'message')} from Rota",
        sanitize_body(f"Read them in `rota inbox` and `rota runs`. Newest first:\n{titles}"),
    )
