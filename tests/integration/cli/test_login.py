"""Login inside a cage, without a browser or keyring."""

import json
import os
from urllib.parse import urlencode, urlsplit

import pytest

from tests.support.programs import require_program
from tests.support.servers import RequestHandler, WebServer

# gh uses plain HTTP for this host, so a loopback proxy can serve its requests.
HOST = "github.localhost"
FORM_RESPONSES = {
    "/login/device/code": {
        "device_code": "device",
        "user_code": "ABCD-1234",
        "verification_uri": f"http://{HOST}/login/device",
        "interval": 0,
        "expires_in": 900,
    },
    "/login/oauth/access_token": {"access_token": "gho_token", "token_type": "bearer"},
}


class FakeGitHubHandler(RequestHandler):
    def do_POST(self):
        self.read_body()
        if form := FORM_RESPONSES.get(urlsplit(self.path).path):
            content_type, body = "application/x-www-form-urlencoded", urlencode(form)
        else:
            content_type, body = (
                "application/json",
                json.dumps({"data": {"viewer": {"login": "owner"}}}),
            )
        self.send_reply(200, {"Content-Type": content_type}, body)


@pytest.fixture
def github_secrets():
    """Session secrets that route all of gh's requests to a fake GitHub server on loopback."""
    with WebServer(FakeGitHubHandler) as server:
        url = server.url
        yield {"GH_HOST": HOST, "HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}


def test_gh_login_token_is_available_to_later_run(laptop, github_secrets):
    require_program("bwrap"), require_program("gh"), require_program("git")
    laptop.add_session("hub", cage="bwrap", secrets=github_secrets)
    assert "ABCD-1234" in laptop.run_cli("session", "login", "hub", "--gh").stderr

    command = f"gh auth token --hostname {HOST}; git config --global --list"
    run = laptop.run_now(laptop.add_routine("hub", "token", "in 1d", run=command))
    assert run.reply.startswith("gho_token")
    assert "gh auth git-credential" in run.reply


def test_agent_login_reads_stdin_and_writes_to_cage_home(laptop, tmp_path):
    require_program("bwrap")
    claude = tmp_path / "claude"
    claude.write_text('#!/bin/sh\nread code; echo "$* $code" > ~/signed-in\n')
    claude.chmod(0o755)
    laptop.add_session("signer", cage="bwrap", agent="claude", agent_command=os.fspath(claude))
    laptop.run_cli("session", "login", "signer", stdin="pasted\n")
    assert (
        laptop.home.get_session_home("signer") / "signed-in"
    ).read_text() == "auth login pasted\n"
