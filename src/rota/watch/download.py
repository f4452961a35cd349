"""One HTTP GET through libcurl, with redirects, cookies and bounded decompression."""

import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import pycurl

from rota.errors import BadInputError, LimitError, UnavailableError
from rota.text import to_single_line
from rota.watch.headers import parse_header

# Several times the largest podcast feeds. It applies to the decompressed body.
MAX_DOWNLOAD_BYTES = 32 * 1024 * 1024
# As in browsers.
MAX_REDIRECTS = 20
_IDLE_TIMEOUT_S = 60
# The other 2xx statuses mean that the content is pending, absent or partial.
_COMPLETE_STATUSES = (200, 201, 203)
_CHARSET = re.compile(r"""charset\s*=\s*["']?\s*([^\s"';,]+)""", re.IGNORECASE)
_ZSTD_HEADER = re.compile(rb"content-encoding:\s*zstd\s*", re.IGNORECASE)
# Misconfigured servers name a charset in this header, which browsers ignore.
_CHARSET_AS_CODING = re.compile(rb"content-encoding:\s*(?:utf|iso|windows|binary)", re.IGNORECASE)


class Response(NamedTuple):
    url: str
    """The URL after redirects."""
    media_type: str
    charset: str
    body: bytes


def download_url(url: str, header_arguments: Sequence[str]) -> Response:
    """Return the complete, non-empty response at `url`, or raise a `RotaError`."""
    if not url.lower().startswith(("http://", "https://")):
        raise BadInputError("The URL must start with http:// or https://.")
    headers = [parse_header(argument) for argument in header_arguments]
    try:
        url = _encode_url(url)
    except ValueError as error:
        raise BadInputError(f"The URL is not valid: {error}.") from None
    origin = _get_origin(url)
    with closing(_create_client()) as client:
        # libcurl's own redirect handling would send custom headers to any origin.
        for _ in range(MAX_REDIRECTS + 1):
            client.setopt(pycurl.URL, url)
            client.setopt(pycurl.HTTPHEADER, [header.render_line() for header in headers])
            body = _fetch_body(client)
            if not (location := client.getinfo(pycurl.REDIRECT_URL)):
                return _build_response(client, url, body)
            url = _encode_url(location)
            if _get_origin(url) != origin:
                headers = [header for header in headers if not header.has_secret]
    raise UnavailableError(f"The server redirected more than {MAX_REDIRECTS} times.")


def parse_charset(content_type: str) -> str:
    match = _CHARSET.search(content_type)
    return match[1] if match else ""


def _encode_url(url: str) -> str:
    """Apply IDNA to the host of `url`, and percent-encode its other non-ASCII characters."""
    host = urlsplit(url).netloc
    if not host.isascii():
        url = url.replace(host, host.encode("idna").decode(), 1)
    return re.sub(r"[^!-~]+", lambda match: quote(match[0]), url)


def _get_origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(default_port)


def _create_client() -> pycurl.Curl:
    # libcurl reads only the lower-case name of this variable.
    os.environ.setdefault("http_proxy", os.environ.get("HTTP_PROXY", ""))
    client = pycurl.Curl()
    client.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
    client.setopt(pycurl.USERAGENT, "rota")
    # Empty strings enable every decoder, and a cookie store in memory.
    client.setopt(pycurl.ACCEPT_ENCODING, "")
    client.setopt(pycurl.COOKIEFILE, "")
    client.setopt(pycurl.CONNECTTIMEOUT, _IDLE_TIMEOUT_S)
    client.setopt(pycurl.LOW_SPEED_TIME, _IDLE_TIMEOUT_S)
    client.setopt(pycurl.LOW_SPEED_LIMIT, 1)
    # Python handles Ctrl-C only when a callback runs.
    client.setopt(pycurl.NOPROGRESS, False)
    client.setopt(pycurl.XFERINFOFUNCTION, lambda *_: None)
    for option, variable in (pycurl.CAINFO, "SSL_CERT_FILE"), (pycurl.CAPATH, "SSL_CERT_DIR"):
        if path := os.environ.get(variable):
            client.setopt(option, path)
    return client


def _fetch_body(client: pycurl.Curl, *, decompress: bool = True) -> bytes:
    body = io.BytesIO()
    header_lines: list[bytes] = []
    client.setopt(pycurl.HTTP_CONTENT_DECODING, decompress)
    client.setopt(pycurl.HEADERFUNCTION, header_lines.append)
    # A short write aborts the transfer, and with it the decompression.
    client.setopt(
        pycurl.WRITEFUNCTION,
        lambda chunk: body.write(chunk) if body.tell() <= MAX_DOWNLOAD_BYTES else 0,
    )
    try:
        client.perform()
    except pycurl.error as error:
        code, reason = error.args[0], str(error.args[-1])
        _check_size(body.tell())
        if code == pycurl.E_BAD_CONTENT_ENCODING and any(map(_ZSTD_HEADER.fullmatch, header_lines)):
            # PycURL's wheels are built without zstd.
            return _decompress_zstd(_fetch_body(client, decompress=False))
        if (
            code == pycurl.E_BAD_CONTENT_ENCODING
            and decompress
            and any(map(_CHARSET_AS_CODING.match, header_lines))
        ):
            return _fetch_body(client, decompress=False)
        failure = "was cut off" if code == pycurl.E_PARTIAL_FILE else "could not be read"
        raise UnavailableError(f"The response {failure}: {to_single_line(reason)}.") from None
    _check_size(body.tell())
    return body.getvalue()


def _decompress_zstd(compressed: bytes) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        body = zstd.ZstdFile(io.BytesIO(compressed)).read(MAX_DOWNLOAD_BYTES + 1)
    except (zstd.ZstdError, EOFError) as error:
        raise UnavailableError(f"The response could not be read: {error}.") from None
    _check_size(len(body))
    return body


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_DOWNLOAD_BYTES:
        raise LimitError(
            f"The response is over {MAX_DOWNLOAD_BYTES // 2**20} MiB after decompression. "
            "Watch a smaller resource."
        ) from None


def _build_response(client: pycurl.Curl, url: str, body: bytes) -> Response:
    status = client.getinfo(pycurl.RESPONSE_CODE)
    if status not in _COMPLETE_STATUSES:
        raise UnavailableError(f"The server returned HTTP status {status} instead of the content.")
    if not body.strip():
        raise UnavailableError(f"The response is empty (HTTP status {status}).")
    content_type = (client.getinfo_raw(pycurl.CONTENT_TYPE) or b"").decode("latin-1")
    media_type = content_type.partition(";")[0].strip().lower()
    return Response(url, media_type, parse_charset(content_type), body)
