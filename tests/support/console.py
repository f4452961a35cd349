"""A plain HTTP client for the console."""

import urllib.error
import urllib.request
from http.cookiejar import CookieJar
from urllib.parse import urlencode, urljoin, urlsplit

from rota.v1 import console_pb2
from rota.v1.console_pb2_grpc import ConsoleStub
from tests.support.waiting import WAIT_TIMEOUT_S

EPHEMERAL_PORT_ARGS = ["--console", "127.0.0.1:0"]


def create_login_link(machine):
    stub = ConsoleStub(machine.get_channel(machine.home.get_service_socket("console")))
    request = console_pb2.CreateLoginLinkRequest()
    return stub.CreateLoginLink(request, wait_for_ready=True, timeout=WAIT_TIMEOUT_S).url


def get_origin(url):
    return "{0.scheme}://{0.netloc}".format(urlsplit(url))


class ConsoleClient:
    """Stores cookies and follows redirects. Responses have `status`, `headers`, `url`, `text`."""

    def __init__(self, *, accept="text/html"):
        self.cookies = CookieJar()
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(self.cookies)
        )
        self._opener.addheaders = [("Accept", accept)]
        self.base_url = ""

    def log_in(self, machine):
        response = self.get(create_login_link(machine))
        assert response.status == 200, response.text
        self.base_url = response.url
        return self

    def get(self, path, headers=None):
        return self._send_request(path, None, headers or {})

    def post(self, path, headers=None, **form):
        headers = {"Origin": get_origin(self.base_url)} if headers is None else headers
        return self._send_request(path, urlencode(form).encode(), headers)

    def _send_request(self, path, body, headers):
        try:
            response = self._opener.open(
                urllib.request.Request(urljoin(self.base_url, path), body, headers),
                timeout=WAIT_TIMEOUT_S,
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            response.text = response.read().decode()
        return response
