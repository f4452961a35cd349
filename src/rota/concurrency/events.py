"""Waits for an `asyncio.Event` with a timeout."""

import asyncio
from contextlib import suppress


async def wait_for_event(event: asyncio.Event, timeout_s: float | None) -> None:
    """Return when `event` is set or after `timeout_s` seconds. None means no timeout."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
