"""Sends notifications through Apprise, in a child process that runs only during delivery.

Apprise takes 40 MiB and most of a second to import, and some of its services block without a
timeout. The child process isolates the runner from both.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson

from rota.host.process.base import MAX_STDERR_BYTES, SpawnError
from rota.host.process.local import LocalProcess

SEND_TIMEOUT_S = 60
MAX_RESPONSE_BYTES = 4_096


class AppriseSender:
    """Client of `apprise_process`, which it starts on the first send."""

    def __init__(self) -> None:
        self._child: LocalProcess | None = None

    async def send(self, url: str, title: str, body: str) -> str:
        """Send one notification to `url`. Return an error message, or "" on success."""
        try:
            async with asyncio.timeout(SEND_TIMEOUT_S):
                return await self._send_request(url, title, body)
        except TimeoutError:
            await self.close()
            return f"no answer in {SEND_TIMEOUT_S} s"
        except SpawnError as error:
            return str(error)

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.kill()

    async def _send_request(self, url: str, title: str, body: str) -> str:
        if self._child is None:
            argv = [sys.executable, "-Pm", "rota_runner.notifications.apprise_process"]
            self._child = LocalProcess(argv, os.environ)
            self._child.stderr.start_capture(MAX_STDERR_BYTES, keep_tail=True)
        # The URL is a secret, so it is sent through stdin: argv is world-readable.
        await self._child.write(orjson.dumps([url, title, body]) + b"\n")
        async for response in self._child.stdout.read_lines(MAX_RESPONSE_BYTES):
            return str(orjson.loads(response))
        await self.close()
        return "Apprise crashed"


@asynccontextmanager
async def open_sender() -> AsyncIterator[AppriseSender]:
    sender = AppriseSender()
    try:
        yield sender
    finally:
        await sender.close()
