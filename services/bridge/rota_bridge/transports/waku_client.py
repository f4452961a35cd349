"""A client of the relay endpoints of a Waku node's REST API."""

import base64
import io
import os
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from urllib.parse import SplitResult, quote

import orjson
import pycurl

from rota.errors import RefusedError, UnavailableError
from rota_bridge.net.endpoints import parse_http_url

# The node's own publish timeout is five seconds.
REQUEST_TIMEOUT_S = 10.0
# A cache of 2,000 messages of a reliable channel, at 27 KB each in base64.
MAX_RESPONSE_BYTES = 64 * 1024 * 1024
_MAX_EXCERPT_BYTES = 200
_RELAY_PATH = "/relay/v1/auto"
_CURL_PROTOCOL_ERRORS = {
    pycurl.E_GOT_NOTHING,
    pycurl.E_PARTIAL_FILE,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_FTP_WEIRD_SERVER_REPLY,  # Applies to HTTP too, despite its name.
}


def parse_node_url(url: str) -> SplitResult:
    return parse_http_url(url, example="http://127.0.0.1:8645")


class WakuClient:
    """Raises UnavailableError on a connection failure or timeout, RefusedError on an HTTP error."""

    def __init__(self, url: str) -> None:
        base_url = parse_node_url(url).geturl()
        self._relay_url = base_url + _RELAY_PATH
        self._description = f"The delivery node at {base_url}"
        self._multi = pycurl.AsyncCurlMulti()

    async def aclose(self) -> None:
        await self._multi.aclose()

    async def subscribe(self, topics: Iterable[str]) -> None:
        """Subscribe to `topics`. Never unsubscribe: the node would leave the whole shard."""
        self._require_ok(*await self._send_request("/subscriptions", orjson.dumps(list(topics))))

    async def publish(self, topic: str, payload: bytes) -> None:
        message = {"contentTopic": topic, "payload": base64.b64encode(payload).decode()}
        self._require_ok(*await self._send_request("/messages", orjson.dumps(message)))

    async def poll(self, topic: str) -> list[bytes] | None:
        """Remove and return the cached payloads of `topic`, or None if it is not subscribed."""
        status, body = await self._send_request(f"/messages/{quote(topic, safe='')}")
        if status == 404:
            return None
        self._require_ok(status, body)
        with suppress(orjson.JSONDecodeError):
            if isinstance(messages := orjson.loads(body), list):
                return list(filter(None, map(_decode_payload, messages)))
        raise self._build_protocol_error()

    def _require_ok(self, status: int, body: bytes) -> None:
        if status != 200:
            excerpt = body[:_MAX_EXCERPT_BYTES].decode(errors="replace")
            raise RefusedError(
                f"{self._description} answered {status} {excerpt!r}. "
                "Check that it has peers, and runs relay with automatic sharding."
            )

    def _build_protocol_error(self) -> UnavailableError:
        return UnavailableError(
            f"{self._description} does not answer as Waku does. Check the address."
        )

    async def _send_request(self, path: str, json_body: bytes = b"") -> tuple[int, bytes]:
        """POST `json_body` to `path`, or GET it without one. Return the status and the body."""
        response_body = io.BytesIO()
        with closing(_create_handle(self._relay_url + path, json_body, response_body)) as handle:
            try:
                await self._multi.perform(handle)
            except pycurl.error as error:
                raise self._convert_curl_error(error, handle) from None
            return handle.getinfo(pycurl.RESPONSE_CODE), response_body.getvalue()

    def _convert_curl_error(self, error: pycurl.error, handle: pycurl.Curl) -> UnavailableError:
        code, reason = error.args[0], error.args[-1]
        if code in _CURL_PROTOCOL_ERRORS:
            return self._build_protocol_error()
        if code == pycurl.E_OPERATION_TIMEDOUT:
            detail = f"did not respond in {REQUEST_TIMEOUT_S:.0f} seconds. Restart it."
        elif code == pycurl.E_WRITE_ERROR:
            detail = (
                f"answered with over {MAX_RESPONSE_BYTES >> 20} MiB. "
                "Lower its --rest-relay-cache-capacity."
            )
        else:
            if errno := handle.getinfo(pycurl.OS_ERRNO):
                reason = os.strerror(errno)
            detail = f"cannot be reached: {reason}. Check that it is running."
        return UnavailableError(f"{self._description} {detail}")


def _create_handle(url: str, json_body: bytes, response_body: io.BytesIO) -> pycurl.Curl:
    def write_chunk(chunk: bytes) -> int:
        # A short write aborts the transfer with E_WRITE_ERROR.
        is_within_limit = response_body.tell() + len(chunk) <= MAX_RESPONSE_BYTES
        return response_body.write(chunk) if is_within_limit else 0

    handle = pycurl.Curl()
    handle.setopt(pycurl.URL, url)
    # An empty string ignores the proxy variables: the node is addressed directly.
    handle.setopt(pycurl.PROXY, "")
    handle.setopt(pycurl.TIMEOUT_MS, round(REQUEST_TIMEOUT_S * 1000))
    handle.setopt(pycurl.WRITEFUNCTION, write_chunk)
    # The node closes the connection after every response.
    handle.setopt(pycurl.FORBID_REUSE, True)
    headers = ["Connection: close"]
    if json_body:
        handle.setopt(pycurl.POSTFIELDS, json_body)
        headers.append("Content-Type: application/json")
    handle.setopt(pycurl.HTTPHEADER, headers)
    if url.startswith("https:"):
        # Use Python's trust store, which honours SSL_CERT_FILE and SSL_CERT_DIR.
        paths = ssl.get_default_verify_paths()
        for option, path in (pycurl.CAINFO, paths.cafile), (pycurl.CAPATH, paths.capath):
            if path:
                handle.setopt(option, path)
    return handle


def _decode_payload(message: object) -> bytes:
    match message:
        case {"payload": str(text)}:
            with suppress(ValueError):
                return base64.b64decode(text)
    return b""
