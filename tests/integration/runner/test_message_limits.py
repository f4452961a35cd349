"""A message fits the length limit of each service. Apprise's plugins post to a loopback server."""

import json
from urllib.parse import parse_qsl

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.pushover import NotifyPushover
from apprise.plugins.twilio import NotifyTwilio

from rota_runner.notifications.apprise_process import send_notification
from tests.support.servers import RequestHandler, WebServer

TOKENS = [f"w{index:04}" for index in range(500)]
DISCORD_URL = f"discord://{'1' * 18}/{'t' * 64}"
PUSHOVER_URL = f"pover://{'u' * 30}@{'a' * 30}"


class RecordingHandler(RequestHandler):
    def do_POST(self):
        body = self.read_body().decode()
        self.server.posts.append(json.loads(body) if body[0] == "{" else dict(parse_qsl(body)))
        self.send_reply(body="{}")


@pytest.fixture
def posts(monkeypatch):
    with WebServer(RecordingHandler) as server:
        server.posts = []
        monkeypatch.setattr(NotifyDiscord, "notify_url", server.url)
        monkeypatch.setattr(NotifyPushover, "notify_url", server.url)
        monkeypatch.setattr(NotifyTwilio, "notify_sms_url", server.url)
        for plugin in NotifyDiscord, NotifyPushover:
            monkeypatch.setattr(plugin, "request_rate_per_sec", 0)
        yield server.posts


@pytest.mark.parametrize(
    ("url", "key", "limit"), [(DISCORD_URL, "content", 2_000), (PUSHOVER_URL, "message", 1_024)]
)
@pytest.mark.parametrize("separator", [" ", "*_"])
def test_long_reply_is_split_without_loss(posts, url, key, limit, separator):
    assert send_notification(url, "Title", separator.join(TOKENS)) == ""
    parts = [post[key] for post in posts]
    assert max(map(len, parts)) <= limit
    assert sum(part.count("w") for part in parts) == len(TOKENS)


def test_sms_is_truncated_to_one_message(posts):
    url = f"twilio://AC{'a' * 32}:{'b' * 32}@15550000001/15550000002"
    assert send_notification(url, "Title", " ".join(TOKENS)) == ""
    assert [len(post["Body"]) <= 160 for post in posts] == [True]


def test_overflow_mode_in_url_is_applied(posts):
    assert send_notification(f"{PUSHOVER_URL}?overflow=truncate", "Title", " ".join(TOKENS)) == ""
    assert [len(post["message"]) <= 1_024 for post in posts] == [True]
