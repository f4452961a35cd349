import os
import pty
import re
import subprocess

import pytest

from rota.text import shorten_id
from tests.support.machine import ROTA
from tests.support.servers import NotificationRecorder
from tests.support.times import find_noon_zone
from tests.support.waiting import wait_until

ADD_MEETING_ARGUMENTS = [
    "add",
    "Review",
    "--when",
    "tomorrow 10:00",
    "--attendee",
    "guest@example.org",
]


def list_titles(rota, session):
    return [routine["title"] for routine in rota.run_json("list", "-s", session)]


def test_approve_prints_changes_and_prompts(rota, session, session_env):
    request = rota.run_json(*ADD_MEETING_ARGUMENTS, "--yes", env=session_env)["request"]
    (notice,) = rota.run_json("inbox", "-s", session)
    assert (notice["id"], notice["kind"]) == (request, "request")
    short_notice_id = rota("inbox", "-s", session).out.split()[0]

    for reply in "", "n\n":
        assert "+ guest@example.org" in rota("approve", short_notice_id, stdin=reply, status=1).out
    assert rota.run_json("approve", short_notice_id, status=1)["results"][0]["title"] == "Review"
    assert list_titles(rota, session) == []

    assert 'Approved "Review"' in rota("approve", short_notice_id, stdin="y\n").out
    assert list_titles(rota, session) == ["Review"]


def test_denied_request_cannot_be_approved(rota, session, session_env):
    output = rota(*ADD_MEETING_ARGUMENTS, env=session_env).out
    request = re.search(r"`rota approve (\w+)`", output)[1]
    assert "Denied" in rota("deny", request).out
    rota("approve", request, "--yes", status=1)
    assert list_titles(rota, session) == []


def test_yes_option_confirms_attendees(rota, session):
    assert "id" not in rota.run_json(*ADD_MEETING_ARGUMENTS, "-s", session)
    assert list_titles(rota, session) == []
    assert rota.run_json(*ADD_MEETING_ARGUMENTS, "-s", session, "--yes")["undo"]
    assert list_titles(rota, session) == ["Review"]


@pytest.mark.parametrize(("reply", "expected_titles"), [("y", ["Review"]), ("n", [])])
def test_terminal_prompts_to_confirm_attendees(rota, laptop, session, reply, expected_titles):
    controller_fd, terminal_fd = pty.openpty()
    os.write(controller_fd, f"{reply}\n".encode())
    argv = [ROTA, *ADD_MEETING_ARGUMENTS, "-s", session]
    subprocess.run(argv, stdin=terminal_fd, stdout=terminal_fd, stderr=terminal_fd, env=laptop.env)
    assert b"Sign this?" in os.read(controller_fd, 65_536)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert list_titles(rota, session) == expected_titles
    assert rota.run_json("inbox", "-s", session) == []


def test_restore_by_notice_reverts_burst_of_changes(rota, session, session_env):
    for title in "One", "Two", "Three":
        rota("add", title, "--when", "every 2m", "--prompt", "Poll.", env=session_env)
    (notice,) = rota.run_json("inbox", "-s", session)
    short_notice_id = shorten_id(notice["id"])
    rota("add", short_notice_id, "-s", session, "--when", "in 1h")

    rota("restore", short_notice_id)
    assert list_titles(rota, session) == [short_notice_id]
    rota("restore", "0123abcd", status=1)


def test_dismiss_removes_notice_from_inbox(rota, session, session_env):
    rota("add", "Tea", "--when", "in 1h", "--notify", "Tea.", env=session_env)
    (notice,) = rota.run_json("inbox", "-s", session)
    rota("dismiss", status=2)
    assert rota("dismiss", notice["id"]).out == "Dismissed 1 notice.\n"
    assert rota("inbox", "-s", session).out == "The inbox is empty.\n"
    assert len(rota.run_json("inbox", "-s", session, "--all")) == 1


def test_brief_is_printed_and_scheduled_daily(rota, session):
    rota("session", "set", session, "--tz", find_noon_zone())
    rota("add", "Water the plants", "-s", session, "--when", "every 2h", "--run", "true")
    rota("run", "Water the plants", "-s", session)
    assert "Water the plants" in rota("brief", "-s", session).out
    assert rota.run_json("brief", "-s", session)["spend"]["runs"] == 1

    first = rota.run_json("brief", "-s", session, "--daily", "07:30")
    second = rota.run_json("brief", "-s", session, "--daily", "9am")
    assert (second["id"], second["next"][0][11:16]) == (first["id"], "09:00")
    assert rota.run_json("show", first["id"])["brief"] is True
    rota("brief", "-s", session, "--daily", "off")
    assert list_titles(rota, session) == ["Water the plants"]


def test_notify_commands_manage_target_without_printing_secret(rota):
    with NotificationRecorder() as receiver:
        url = f"json://me:hunter2@{receiver.address}/hook"
        assert "rota notify test json" in rota("notify", "add", stdin=f"{url}\n").out
        assert "hunter2" not in rota("notify", "list").out + rota("notify", "list", "--json").out
        expected = [{"name": "json", "sent": True, "error": ""}]
        assert rota.run_json("notify", "test") == expected
        wait_until(lambda: receiver.messages)

    rota("notify", "test", "json", status=1)
    assert rota.run_json("notify", "remove", "json") == []
    rota("notify", "test", status=1)
    rota("notify", "add", "phone", "not-a-url", status=2)
