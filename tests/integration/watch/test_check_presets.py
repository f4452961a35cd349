"""Check presets, run in a real shell: the output changes if and only if the content changes."""

import json
import os
import subprocess
import sys
from http.server import ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from tempfile import TemporaryDirectory

import pytest

from rota.model.check_presets import expand_preset
from tests.support.programs import require_program
from tests.support.servers import RequestHandler, serve_in_background


def run_shell(command, directory, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "-c", command],
        cwd=directory,
        env={"PATH": path, "HOME": str(directory), **environment},
        capture_output=True,
        text=True,
    )


def run_watch(watch, directory, **environment):
    results = [run_shell(command, directory, **environment) for command in expand_preset(watch)]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * len(results)
    return "".join(result.stdout for result in results)


class ConfiguredResponseHandler(RequestHandler):
    def do_GET(self):
        self.read_body()
        self.server.request_path = self.path
        status, content_type, body = self.server.response
        length = len(body.encode()) + self.server.missing_bytes
        self.send_reply(status, {"Content-Type": content_type, "Content-Length": length}, body)

    do_POST = do_GET


def serve_responses(server):
    server.missing_bytes = 0
    with server:
        serve_in_background(server)
        yield server
        server.shutdown()


@pytest.fixture
def web_server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), ConfiguredResponseHandler)
    server.url = f"http://127.0.0.1:{server.server_port}/page?a=1&b=2"
    yield from serve_responses(server)


@pytest.fixture
def github_server():
    with TemporaryDirectory() as directory:
        yield from serve_responses(
            ThreadingUnixStreamServer(f"{directory}/api", ConfiguredResponseHandler)
        )


def test_url_watch_prints_visible_text(web_server, tmp_path):
    html = "<html><script>t={0}</script><input value={0}><h1>Ferry</h1><p>Leaves <b>at\n9</b>"
    web_server.response = (200, "text/html", html.format(1))
    baseline = run_watch(web_server.url, tmp_path)
    web_server.response = (200, "text/html", html.format(2))
    assert run_watch(f"url:{web_server.url}", tmp_path) == baseline == "Ferry\nLeaves at 9\n"


def test_url_watch_prints_json_with_sorted_keys(web_server, tmp_path):
    web_server.response = (200, "application/json", '{"b": 1, "a": "é"}')
    assert run_watch(web_server.url, tmp_path) == '{\n "a": "é",\n "b": 1\n}\n'


@pytest.mark.parametrize(
    ("status", "missing_bytes", "cause"), [(503, 0, "503"), (200, 9, "cut off")]
)
def test_error_or_truncated_response_fails_without_output(
    web_server, tmp_path, status, missing_bytes, cause
):
    web_server.response, web_server.missing_bytes = (
        (status, "text/plain", "Back soon"),
        missing_bytes,
    )
    result = run_shell(expand_preset(web_server.url)[0], tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_non_ascii_url_is_percent_encoded(web_server, tmp_path):
    web_server.response = (200, "text/plain", "Open")
    assert run_watch(f"{web_server.url}&město=Plzeň&c=%20", tmp_path) == "Open\n"
    assert web_server.request_path == "/page?a=1&b=2&m%C4%9Bsto=Plze%C5%88&c=%20"


def test_file_url_is_rejected(tmp_path):
    (tmp_path / "page").write_text("Open")
    assert "http" in run_shell(f"rota watch url file://{tmp_path}/page", tmp_path).stderr


def test_feed_watch_prints_items_without_build_dates(web_server, tmp_path):
    web_server.response = (
        200,
        "application/rss+xml",
        '<rss version="2.0"><channel><lastBuildDate>now</lastBuildDate>'
        "<item><title>Two</title><link>https://example.org/2</link></item>"
        "<item><title>One</title><link>https://example.org/1</link></item></channel></rss>",
    )
    expected = "One <https://example.org/1>\nTwo <https://example.org/2>\n"
    assert run_watch(f"feed:{web_server.url}", tmp_path) == expected


def test_feed_watch_rejects_html_page(web_server, tmp_path):
    web_server.response = (200, "text/html", "<html>Please log in</html>")
    assert (
        "not an RSS, Atom or JSON feed"
        in run_shell(expand_preset(f"feed:{web_server.url}")[0], tmp_path).stderr
    )


def test_files_watch_depends_only_on_content(tmp_path):
    note = tmp_path / "my notes; x" / "a.md"
    note.parent.mkdir()
    note.write_text("one")
    baseline = run_watch("files:my notes; x", tmp_path)
    os.utime(note, (0, 0))
    assert run_watch("files:**/*.md", tmp_path) == baseline
    note.write_text("two")
    assert run_watch("files:my notes; x", tmp_path) != baseline


def test_git_watch_detects_remote_commit(tmp_path):
    require_program("git")
    commit = "git -C up -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m x"
    run_shell(
        f"git init -q -b main up && {commit} && git clone -q up here", tmp_path
    ).check_returncode()
    baseline = run_watch("git", tmp_path / "here")
    assert run_watch("git:origin#main", tmp_path / "here") == baseline
    run_shell(commit, tmp_path).check_returncode()
    assert run_watch("git", tmp_path / "here") != baseline
    assert run_shell(expand_preset("git:origin#mian")[0], tmp_path / "here").returncode == 2


def test_prs_watch_lists_pull_requests_through_gh(github_server, tmp_path):
    require_program("gh")
    (tmp_path / "config.yml").write_text(f"http_unix_socket: {github_server.server_address}\n")
    nodes = [
        {"number": 9, "title": "Newer", "updatedAt": "2027-01-02T08:00:00Z"},
        {"number": 4, "title": "Older", "updatedAt": "2027-01-01T08:00:00Z"},
    ]
    pull_requests = {"totalCount": 2, "nodes": nodes, "pageInfo": {"hasNextPage": False}}
    response = {"data": {"repository": {"pullRequests": pull_requests}}}
    github_server.response = (200, "application/json", json.dumps(response))
    assert run_watch(
        "prs:https://github.com/acme/boat.git",
        tmp_path,
        GH_CONFIG_DIR=str(tmp_path),
        GH_TOKEN="test",
        GH_NO_UPDATE_NOTIFIER="1",
    ) == ("#4 Older (updated 2027-01-01T08:00:00Z)\n#9 Newer (updated 2027-01-02T08:00:00Z)\n")
