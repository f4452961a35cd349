"""Servers on loopback, each in a thread of the test."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Bounds the latency of `shutdown`. Python's default is 0.5 s.
_POLL_INTERVAL_S = 0.02


def serve_in_background(server):
    threading.Thread(target=server.serve_forever, args=[_POLL_INTERVAL_S], daemon=True).start()


class RequestHandler(BaseHTTPRequestHandler):
    def read_body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def send_reply(self, status=200, headers=None, body=""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    """Serves `handler` on a free loopback port while entered as a context manager."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        serve_in_background(self)
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class NotificationRecorder(WebServer):
    """A notification target that records the messages that it receives."""

    def __init__(self):
        super().__init__(_NotificationHandler)
        self.url = f"json://{self.address}/"
        self.messages = []

    def find_messages(self, text):
        return [
            message
            for message in self.messages
            if text in f"{message['title']}\n{message['message']}"
        ]


class _NotificationHandler(RequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.read_body()))
        self.send_reply()
