"""Forwards service logs to standard error without blocking, so a slow reader blocks no service."""

import json
import os
import select
import time
from contextlib import suppress

from rota.text import to_single_line

STDERR_FD = 2
# Buffers thousands of lines for a slow reader. Lines beyond this limit are dropped.
MAX_BACKLOG_BYTES = 1024 * 1024
_MAX_LINE_CHARS = 2_000
_STANDARD_KEYS = ("time", "level", "service", "event", "stack", "trace_id")


class LogRelay:
    def __init__(self) -> None:
        self._backlog = bytearray()
        self._is_interactive = os.isatty(STDERR_FD) and "ROTA_LOG" not in os.environ

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def enqueue_line(self, line: bytes) -> None:
        if self._is_interactive:
            line = format_for_terminal(line).encode()
        if line and len(self._backlog) < MAX_BACKLOG_BYTES:
            self._backlog += line + b"\n"

    def log_warning(self, event: str, **details: object) -> None:
        """Log `event` as the service `up`, in the JSON format of the other services."""
        now = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime())
        record = {"time": now, "level": "warning", "service": "up", "event": event, **details}
        self.enqueue_line(json.dumps(record).encode())

    def flush(self) -> None:
        """Write as much of the backlog as standard error accepts without blocking."""
        try:
            while self._backlog and select.select([], [STDERR_FD], [], 0)[1]:
                del self._backlog[: os.write(STDERR_FD, self._backlog[: select.PIPE_BUF])]
        except OSError:
            self._backlog.clear()


def format_for_terminal(line: bytes) -> str:
    """Format a JSON log `line` for a terminal. Returns "" for the debug and info levels."""
    text = line.decode(errors="replace")
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(text)
        if record["level"] in ("debug", "info"):
            return ""
        details = [f"{key}={value}" for key, value in record.items() if key not in _STANDARD_KEYS]
        text = " ".join([time.strftime("%H:%M:%S"), record["service"], record["event"], *details])
    return to_single_line(text, _MAX_LINE_CHARS)
