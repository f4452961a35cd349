"""The interface through which a delivery worker sends notifications."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol


class NotificationSender(Protocol):
    async def send(self, url: str, title: str, body: str) -> str:
        """Send one notification to `url`. Return an error message, or "" on success."""


SenderFactory = Callable[[], AbstractAsyncContextManager[NotificationSender]]
