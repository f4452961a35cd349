"""A loopback web server that returns given bytes and records its requests."""

from contextlib import suppress

from tests.support.servers import RequestHandler, WebServer


class StaticServer(WebServer):
    def __init__(self):
        super().__init__(_StaticHandler)
        self.responses = {}
        self.request_headers = {}

    def publish(self, body, content_type="text/html", *, status=200, headers=None, url=None):
        """Serve `body` at `url`, by default a new one, and return the URL.

        `body` may be a function from the request's headers to `(status, headers, body)`.
        """
        url = url or f"{self.url}/{len(self.responses)}"
        headers = ({"Content-Type": content_type} if content_type else {}) | (headers or {})
        self.responses[url] = body if callable(body) else lambda _: (status, headers, body)
        return url


class _StaticHandler(RequestHandler):
    def do_GET(self):
        # A request to a proxy names the whole URL.
        url = self.server.url + self.path if self.path.startswith("/") else self.path
        self.server.request_headers[url] = self.headers
        status, headers, body = self.server.responses[url](self.headers)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
