"""Selection, timing and retry of notification deliveries."""

import pytest

from rota.model import Notice, NoticeKind, ReportMode
from rota_runner.agents import TurnResult
from tests.support.runner_harness import RunnerHarness, format_times

PHONE_URL = "phone://"
NOTICE = Notice(
    id="n1", kind=NoticeKind.CHANGE, session="laptop/main", at_ms=1, title="T", text="X"
)


def list_received_bodies(harness):
    return [message.body for message in harness.sender.received]


def test_failed_delivery_is_retried_without_repeating_wake(harness):
    harness.set_targets({"name": "phone", "url": PHONE_URL}, {"name": "mail", "url": "mail://"})
    harness.sender.errors[PHONE_URL] = "it answered with status 503"
    routine_id = harness.add_routine("08:00", prompt="Go.")
    harness.advance_to("08:05")
    [detail] = harness.list_run_details(routine_id)
    assert (detail.run.outcome, detail.delivery) == ("ok", "pending")
    assert harness.call_live("status").delivery_error == "phone: it answered with status 503"
    harness.crash()
    harness.sender.errors.clear()
    harness.start()
    harness.advance("1h")
    assert [item.url for item in harness.sender.received] == ["mail://", PHONE_URL]
    assert (harness.list_run_details(routine_id)[0].delivery, len(harness.wakes)) == ("sent", 1)


def test_reminder_delivery_backs_off_and_fails_after_one_day(harness):
    harness.sender.errors[PHONE_URL] = "it could not be reached"
    routine_id = harness.add_routine("08:00", notify="Tea.")
    harness.advance("3d")
    attempts = format_times(harness.sender.attempts)
    assert attempts[2:10] == [
        "08:00",
        "08:01",
        "08:03",
        "08:07",
        "08:15",
        "08:31",
        "09:03",
        "10:03",
    ]
    assert format_times(harness.sender.attempts[-1:], time_format="%d %H:%M") == ["12 08:00"]
    assert (
        harness.list_run_details(routine_id)[0].delivery,
        harness.call_live("status").deliveries_failed,
    ) == (
        "failed",
        1,
    )
    harness.sender.errors.clear()
    harness.run_now(routine_id)
    harness.advance("1s")
    assert harness.call_live("status").deliveries_failed == 0


@pytest.mark.parametrize(
    ("reply", "report", "outcome", "expected_bodies"),
    [
        ("Nothing to report.", ReportMode.ALWAYS, "ok", []),
        ("Nothing to report, but for a fire.", ReportMode.ALWAYS, "ok", ["Nothing to"]),
        ("", ReportMode.ALWAYS, "failed", ["The agent "]),
        ("All well.", ReportMode.FAILURE, "ok", []),
        ("", ReportMode.FAILURE, "failed", ["The agent "]),
        ("", ReportMode.NEVER, "failed", []),
    ],
)
def test_report_setting_selects_delivered_messages(
    harness, reply, report, outcome, expected_bodies
):
    harness.turn_result = TurnResult(reply)
    routine_id = harness.add_routine("daily at 08:00", prompt="Go.", report=report)
    harness.advance_to("08:00")
    assert (
        harness.list_outcomes(routine_id),
        [body[:10] for body in list_received_bodies(harness)],
    ) == ([outcome], expected_bodies)


def test_night_hours_delay_all_messages_except_reminders(harness):
    harness.set_targets({"name": "phone", "url": PHONE_URL, "night": "22:00-07:00", "zone": "UTC"})
    harness.add_routine("02:00", prompt="Go.")
    harness.add_routine("03:00", notify="Flight.")
    harness.advance("2d")
    assert (list_received_bodies(harness), format_times(harness.sender.received)) == (
        ["Flight.", "Done."],
        ["03:00", "08:00"],
    )


def test_long_backlog_is_batched_into_one_message(harness):
    harness.set_targets({"name": "phone", "url": PHONE_URL, "night": "07:00-12:00", "zone": "UTC"})
    harness.set_policy(max_wakes=50)
    harness.advance_to("08:55")
    harness.add_routine("every 10m", prompt="Go.")
    harness.advance_to("13:00")
    assert [item.title for item in harness.sender.received] == ["24 messages from Rota"]


def test_message_rate_limit_excludes_notices_and_other_sessions(harness):
    harness.add_session("calm")
    for _ in range(100):
        harness.add_routine("08:00", notify="Spam.", by="session")
    harness.add_routine("08:01", notify="Calm.", session="calm", by="session")
    harness.advance_to("08:01")
    harness.send_notice(NOTICE)
    harness.advance("1s")
    assert list_received_bodies(harness).count("Spam.") == 30
    assert [body[:9] for body in list_received_bodies(harness)[30:]] == ["More than", "Calm.", "X"]
    assert [item.delivery for item in harness.list_run_details()].count("withheld") == 70


def test_notice_is_pushed_once_across_crashes(harness):
    harness.set_targets()
    harness.targets = [{"name": "phone", "url": PHONE_URL}]
    harness.send_notice(NOTICE)
    harness.crash()
    harness.start()
    harness.send_notice(NOTICE)
    harness.crash()
    harness.start()
    assert list_received_bodies(harness) == ["X"]
    assert len(harness.call_live("conversation", session="main").turns) == 1


def test_storage_fault_after_send_causes_no_duplicate_message(harness):
    send = harness.sender.send

    async def send_and_make_store_read_only(*message):
        harness.sender.send = send
        harness.context.db.read("PRAGMA query_only = ON")
        return await send(*message)

    harness.sender.send = send_and_make_store_read_only
    routine_id = harness.add_routine("08:00", notify="Tea.")
    harness.advance_to("09:00")
    assert (
        list_received_bodies(harness).count("Tea."),
        harness.list_run_details(routine_id)[0].delivery,
    ) == (1, "sent")


def test_message_escapes_control_characters_and_links_to_console(tmp_path):
    with RunnerHarness(tmp_path, console_url="https://rota.example/") as harness:
        harness.turn_result = TurnResult("ok\x1b[2J\u202e" + "é" * 9_000)
        routine_id = harness.add_routine("08:00", prompt="Go.", title="two\nlines")
        harness.advance_to("08:00")
        harness.send_notice(NOTICE)
        harness.advance("1s")
        reply, notice = harness.sender.received
    assert reply.title == "main: two lines"
    assert reply.body.startswith("ok\\x1b[2J\\u202e")
    assert reply.body.endswith(f"[cut]\n\nhttps://rota.example/routines/{routine_id}")
    assert len(reply.body.encode()) < 4_096
    assert notice.body == "X\n\nhttps://rota.example/inbox/n1"


def test_brief_is_written_only_to_outbox(harness):
    harness.sync.brief_text = "Another session's secret."
    routine_id = harness.add_routine("08:00", notify="Good morning.", brief=True)
    harness.advance_to("08:00")
    assert list_received_bodies(harness) == ["Good morning.\n\nAnother session's secret."]
    session_visible_data = (
        harness.call_live("list_runs", run=harness.list_runs(routine_id)[0].id),
        harness.sync.runs,
    )
    assert "secret" not in str(
        (session_visible_data, harness.call_live("conversation", session="main"))
    )


def test_reminders_update_when_event_is_moved_or_removed(harness):
    moved_id = harness.add_routine(
        "09:00", title="Dentist", location="High Street", remind_min=[30, 5]
    )
    removed_id = harness.add_routine("09:00", remind_min=[10])
    harness.edit_routine(moved_id, when="11:00")
    harness.edit_routine(removed_id, removed=True)
    harness.advance("1d")
    assert format_times(harness.sender.received) == ["10:30", "10:55"]
    assert list_received_bodies(harness)[0] == (
        "Dentist starts in 30m, on Monday 2027-01-11 11:00 Europe/Prague. Place: High Street"
    )


def test_late_reminder_is_sent_only_before_event_ends(harness):
    ended_id = harness.add_routine("09:00", remind_min=[10])
    harness.add_routine("09:00", title="Fair", remind_min=[10], duration_ms=4 * 3_600_000)
    harness.set_clock("10:00")
    assert [body[:19] for body in list_received_bodies(harness)] == ["Fair started 1h ago"]
    assert harness.list_outcomes(ended_id) == ["skipped"]
