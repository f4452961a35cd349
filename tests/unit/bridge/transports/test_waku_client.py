"""Limits, timeouts, proxy variables and TLS of the Waku client, against loopback HTTP servers."""

import asyncio
import ssl
import threading
from contextlib import ExitStack, aclosing, suppress

import pytest
import uvloop

from rota.errors import RefusedError, UnavailableError
from rota_bridge.transports import waku_client
from rota_bridge.transports.waku_client import WakuClient
from tests.support.certificates import write_certificate
from tests.support.ports import find_free_address
from tests.support.servers import RequestHandler, WebServer

OK_HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
MESSAGES = b'[{"payload": "aGk="}]'


@pytest.fixture
def server_factory():
    """A factory of servers that send the raw bytes `response`, or never respond if it is None."""
    test_finished = threading.Event()

    def start_server(response, tls_context=None):
        class RawResponseHandler(RequestHandler):
            def do_GET(self):
                if response is None:
                    test_finished.wait()
                else:
                    with suppress(OSError):
                        self.wfile.write(response)

        server = WebServer(RawResponseHandler)
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        return stack.enter_context(server)

    with ExitStack() as stack:
        yield start_server
        test_finished.set()


def poll_node(url, timeout_s=None):
    async def poll_once():
        async with aclosing(WakuClient(url)) as client, asyncio.timeout(timeout_s):
            return await client.poll("/topic")

    return uvloop.run(poll_once())


@pytest.mark.parametrize("has_content_length", [True, False])
def test_response_size_is_limited(server_factory, monkeypatch, has_content_length):
    monkeypatch.setattr(waku_client, "MAX_RESPONSE_BYTES", 2**20)

    def poll_response(size):
        header = b"Content-Length: %d\r\n" % size if has_content_length else b""
        response = b"HTTP/1.1 200 OK\r\n" + header + b"\r\n" + MESSAGES.ljust(size)
        return poll_node(server_factory(response).url)

    assert poll_response(2**20) == [b"hi"]
    with pytest.raises(UnavailableError, match="over 1 MiB"):
        poll_response(2**20 + 1)


def test_unresponsive_node_times_out(server_factory, monkeypatch):
    monkeypatch.setattr(waku_client, "REQUEST_TIMEOUT_S", 0.1)
    with pytest.raises(UnavailableError, match="did not respond"):
        poll_node(server_factory(None).url)


def test_pending_request_can_be_cancelled(server_factory, caplog):
    with pytest.raises(TimeoutError):
        poll_node(server_factory(None).url, timeout_s=0.1)
    assert caplog.records == []


def test_proxy_variables_are_ignored(server_factory, monkeypatch):
    monkeypatch.setenv("all_proxy", server_factory(OK_HEAD + b"[]").url)
    for variable in "http_proxy", "no_proxy", "NO_PROXY":
        monkeypatch.delenv(variable, raising=False)
    assert poll_node(server_factory(OK_HEAD + MESSAGES).url) == [b"hi"]


def test_redirect_is_not_followed(server_factory):
    location = server_factory(OK_HEAD + MESSAGES).url
    server = server_factory(f"HTTP/1.1 302 Found\r\nLocation: {location}\r\n\r\n".encode())
    with pytest.raises(RefusedError, match="answered 302"):
        poll_node(server.url)


@pytest.mark.parametrize(
    "response",
    [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[]", OK_HEAD + b"{}"],
)
def test_invalid_response_is_protocol_error(server_factory, response):
    with pytest.raises(UnavailableError, match="does not answer as Waku does"):
        poll_node(server_factory(response).url)


def test_connection_error_names_cause():
    with pytest.raises(UnavailableError, match="cannot be reached: Connection refused"):
        poll_node(f"http://{find_free_address()}")


def test_https_requires_trusted_certificate(server_factory, monkeypatch, tmp_path):
    write_certificate(pem_path := tmp_path / "node.pem")
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(pem_path)
    response = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(MESSAGES), MESSAGES)
    url = f"https://{server_factory(response, tls_context).address}"
    with pytest.raises(UnavailableError, match="certificate"):
        poll_node(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem_path))
    assert poll_node(url) == [b"hi"]
