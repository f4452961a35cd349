"""Base class of loopback mocks of model provider APIs, with scripted responses."""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass, field

from tests.support.servers import RequestHandler, WebServer


@dataclass
class TextStep:
    text: str


@dataclass
class ToolCallStep:
    tool: str
    arguments: dict


@dataclass
class ErrorStep:
    status: int
    body: dict
    headers: dict = field(default_factory=dict)


class HangStep:
    """Block the request until the server closes."""


class MockApi(WebServer):
    """Each model call consumes the next queued step. With none left, the reply is "Done."."""

    path = ""

    def __init__(self):
        super().__init__(_Handler)
        self.requests = []
        self._steps = deque()
        self._closing = threading.Event()

    def __exit__(self, *_):
        self._closing.set()
        super().__exit__()

    def queue_steps(self, *steps):
        self._steps.extend(steps)

    @property
    def blocking_proxy_env(self):
        """Proxy variables that route all other hosts to this server, which forwards nothing."""
        return {"HTTPS_PROXY": self.url, "HTTP_PROXY": self.url, "NO_PROXY": "127.0.0.1"}

    def build_events(self, step, request):
        raise NotImplementedError

    def build_response(self, request):
        self.requests.append(request)
        step = self._steps.popleft() if self._steps else TextStep("Done.")
        if isinstance(step, HangStep):
            self._closing.wait()
            return 503, {}, ""
        if isinstance(step, ErrorStep):
            headers = {"content-type": "application/json", **step.headers}
            return step.status, headers, json.dumps(step.body)
        events = self.build_events(step, request)
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return 200, {"content-type": "text/event-stream"}, body


class _Handler(RequestHandler):
    def do_POST(self):
        api, request_body = self.server, self.read_body()
        if self.path.partition("?")[0] != api.path:
            self.send_error(404)
            return
        self.send_reply(*api.build_response(json.loads(request_body)))

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Tests kill agents in mid-call.
            super().handle()
