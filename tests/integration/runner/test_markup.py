"""Message text is escaped for targets that render Markdown, so it forms no link or spoiler."""

import pytest

from rota_runner.notifications.apprise_process import send_notification
from tests.support.servers import NotificationRecorder

TEXT = "[ls](https://e) ||rm||"


@pytest.mark.parametrize(
    ("url", "key", "expected"),
    [
        ("mmost://{}/token", "text", r"\[ls\](https://e) \|\|rm\|\|"),
        ("json://{}/", "message", TEXT),
    ],
)
def test_markup_is_escaped_only_for_markdown_targets(url, key, expected):
    with NotificationRecorder() as server:
        assert send_notification(url.format(server.address), TEXT, TEXT) == ""
    assert set(server.messages[0][key].splitlines()) == {expected}
