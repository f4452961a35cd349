"""The runtime status of one bridge component."""

import asyncio
import logging

from rota.host.clock import get_now_ms
from rota.telemetry import api
from rota.text import to_single_line

log = logging.getLogger(__name__)

# An error message may quote a Waku node's response.
_MAX_ERROR_CHARS = 500


class ComponentStatus:
    """A component's state (starting, working or failing), last error and message counters."""

    def __init__(self, component_name: str) -> None:
        self.component_name = component_name
        self.state = "starting"
        # Time of the last change of `state`.
        self.state_since_ms = get_now_ms()
        self.error_message = ""
        self.detail = ""
        self.sent_count = self.received_count = self.last_received_ms = 0
        self.startup_finished = asyncio.Event()
        self.changed = asyncio.Event()

    def mark_working(self) -> None:
        if self.state != "working":
            log.info("part.working", extra={"part": self.component_name})
        self._set_state("working", "")

    def mark_failing(self, error_message: str) -> None:
        error_message = to_single_line(error_message, _MAX_ERROR_CHARS)
        if self.state != "failing":
            log.warning(
                "part.failing", extra={"part": self.component_name, "reason": error_message}
            )
        self._set_state("failing", error_message)

    def record_sent(self, count: int = 1) -> None:
        self.sent_count += count
        api.increment_counter("rota.bridge.sent", count, {"rota.part": self.component_name})

    def record_received(self, count: int = 1) -> None:
        self.received_count += count
        self.last_received_ms = get_now_ms()
        api.increment_counter("rota.bridge.received", count, {"rota.part": self.component_name})

    def _set_state(self, state: str, error_message: str) -> None:
        self.error_message = error_message
        if state != self.state:
            self.state, self.state_since_ms = state, get_now_ms()
            self.startup_finished.set()
            self.changed.set()
            gauge_value = int(state == "working")
            api.set_gauge("rota.bridge.working", gauge_value, {"rota.part": self.component_name})
