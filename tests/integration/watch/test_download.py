"""Compression, redirects, cookies, TLS and secret headers."""

import gzip
import signal
import socket
import ssl
import subprocess
import sys
import time
import zlib
from functools import partial, reduce

import brotli
import pytest

from tests.support.certificates import write_certificate
from tests.support.machine import ROTA
from tests.support.programs import require_program
from tests.support.static_server import StaticServer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MIB = 2**20
COMPRESSORS = {
    "gzip": gzip.compress,
    "x-gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstd.compress,
}
SECRET = {"API_TOKEN": "dummy-4f9c1e"}
SECRET_HEADER = ("--header", "X-Api-Key: key {API_TOKEN}")


def publish_compressed(server, body, codings):
    return server.publish(body, headers={"Content-Encoding": codings})


def compress_body(body, codings):
    return reduce(lambda data, name: COMPRESSORS[name](data), codings.lower().split(", "), body)


def publish_redirect(server, location, **headers):
    return server.publish(b"", status=302, headers={"Location": location, **headers})


def build_compression_bomb(coding, size_mib):
    if coding == "br":
        compressor = brotli.Compressor(quality=2)
        write, finish = compressor.process, compressor.finish
    else:
        compressor = zstd.ZstdCompressor() if coding == "zstd" else zlib.compressobj(1, wbits=31)
        write, finish = compressor.compress, compressor.flush
    return b"".join(write(b"a" * MIB) for _ in range(size_mib)) + finish()


@pytest.mark.parametrize("codings", [*COMPRESSORS, "GZIP", "gzip, br"])
def test_compressed_response_is_decompressed(watch, server, codings):
    url = publish_compressed(server, compress_body(b"<p>Open", codings), codings)
    assert watch.read("url", url) == ["Open"]


def test_charset_in_content_encoding_is_ignored(watch, server):
    assert watch.read("url", publish_compressed(server, b"<p>Open", "UTF-8")) == ["Open"]


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd", "lzma"])
def test_undecodable_response_fails(watch, server, coding):
    url = publish_compressed(server, b"<p>This is not compressed", coding)
    assert "could not be read" in watch.read_error("url", url)


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
def test_truncated_compressed_stream_fails(watch, server, coding):
    body = compress_body(b"".join(b"<p>Row %d" % index for index in range(20_000)), coding)
    watch.read_error("url", publish_compressed(server, body[: len(body) // 2], coding))


@pytest.mark.parametrize(
    ("codings", "status"),
    [("gzip", 200), ("br", 200), ("zstd", 200), ("gzip, gzip, br", 200), ("gzip", 302)],
)
def test_compression_bomb_is_rejected_within_memory_limit(watch, server, codings, status):
    require_program("prlimit")
    inner, _, outer = codings.partition(", ")
    bomb = build_compression_bomb(inner, 320)
    headers = {"Content-Encoding": codings, "Location": "/0"}
    url = server.publish(
        compress_body(bomb, outer) if outer else bomb, status=status, headers=headers
    )
    started_s = time.monotonic()
    error = watch.read_error("url", url, prefix=["prlimit", f"--as={256 * MIB}", "--cpu=2"])
    assert "over 32 MiB" in error
    assert time.monotonic() - started_s < 10


@pytest.mark.parametrize(("status", "body"), [(202, ""), (202, "Wait"), (204, ""), (200, " \n")])
def test_response_without_content_fails(watch, server, status, body):
    assert str(status) in watch.read_error("url", server.publish(body, status=status))


def test_cookie_persists_across_redirect(watch, server):
    def build_response(headers):
        if headers["Cookie"] == "seen=1":
            return 200, {"Content-Type": "text/html"}, "<p>Open"
        return 302, {"Location": "/0", "Set-Cookie": "seen=1"}, ""

    assert watch.read("url", server.publish(build_response)) == ["Open"]


def test_redirect_loop_fails(watch, server):
    assert "more than 20 times" in watch.read_error("url", publish_redirect(server, "/0"))


def test_redirect_to_file_url_fails(watch, server, tmp_path):
    (tmp_path / "page").write_text("Open")
    assert "file" in watch.read_error("url", publish_redirect(server, (tmp_path / "page").as_uri()))


@pytest.mark.parametrize("target", ["/caf\xc3\xa9 menu", "/caf%C3%A9%20menu"])
def test_redirect_to_non_ascii_path_is_followed(watch, server, target):
    server.publish("Open", url=f"{server.url}/caf%C3%A9%20menu")
    assert watch.read("url", publish_redirect(server, target)) == ["Open"]


def test_secret_header_is_dropped_on_cross_origin_redirect(watch, server):
    with StaticServer() as other_origin:
        final_url = server.publish("Open")
        cross_origin_url = publish_redirect(other_origin, final_url)
        same_origin_url = publish_redirect(server, cross_origin_url)
        first_url = publish_redirect(server, same_origin_url)
        arguments = [*SECRET_HEADER, "--header", "User-Agent: ferry"]
        assert watch.read("url", first_url, *arguments, env=SECRET) == ["Open"]
    received = server.request_headers | other_origin.request_headers
    keys = [
        received[url]["X-Api-Key"]
        for url in (first_url, same_origin_url, cross_origin_url, final_url)
    ]
    assert keys == ["key dummy-4f9c1e", "key dummy-4f9c1e", None, None]
    assert received[cross_origin_url].get_all("User-Agent") == ["ferry"]


@pytest.mark.parametrize(
    ("header", "value", "cause"),
    [
        ("X-Api-Key: {API_TOKEN}", "", "API_TOKEN is not set"),
        ("X-Api-Key: {API_TOKEN}", "dummy\r\nX-Other: 1", "line break"),
        ("X-Api-Key: {API_TOKEN}", "dummy", "401"),
        ("Authorization: Bearer dummy", "", "--secret NAME"),
        ("Bearer dummy", "", "NAME: VALUE"),
    ],
)
def test_header_error_omits_header_value(watch, server, header, value, cause):
    url = server.publish("dummy is not a key", status=401)
    error = watch.read_error("url", url, "--header", header, env={"API_TOKEN": value})
    assert cause in error
    assert "dummy" not in error


def test_certificate_is_verified(watch, tmp_path):
    write_certificate(tmp_path / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    server = StaticServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = f"https://{server.address}"
    with server:
        url = server.publish("Open")
        assert "certificate" in watch.read_error("url", url)
        assert watch.read("url", url, env={"SSL_CERT_FILE": tmp_path / "server.pem"}) == ["Open"]


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_proxy_receives_idna_encoded_host(watch, server, variable):
    server.publish("Open", url=f"http://xn--caf-dma.localhost:{server.server_port}/")
    assert watch.read(
        "url", f"http://café.localhost:{server.server_port}/", env={variable: server.url}
    ) == ["Open"]


def test_sigint_aborts_stalled_request():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [ROTA, "watch", "url", f"http://127.0.0.1:{listener.getsockname()[1]}/"]
        # A background job's children inherit an ignored SIGINT.
        restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_sigint)
        with listener.accept()[0] as connection:
            connection.recv(1024)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=10)[1] == b""
    assert process.returncode == 128 + signal.SIGINT
