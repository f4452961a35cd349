"""Polls for a condition, with a timeout long enough for a loaded machine."""

import asyncio
import time

WAIT_TIMEOUT_S = 60


def wait_until(condition, description="the condition", *, timeout_s=WAIT_TIMEOUT_S):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"Timed out after {timeout_s} s waiting for {description}."
        )
        time.sleep(0.05)
    return value


async def wait_until_async(condition, timeout_s=WAIT_TIMEOUT_S):
    """Poll `condition` inside an event loop, and raise TimeoutError after `timeout_s`."""
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.01)
