"""Schedule versions that were saved while the runner was stopped are applied in order."""

from rota.recurrence.text_codec import serialize_schedule
from tests.support.runner_harness import format_times


def test_schedule_changed_and_reverted_during_downtime_records_each_version(harness):
    routine_id = harness.add_routine("daily at 08:00", run="tick")
    harness.stop()
    earlier_schedules = []
    for when in "daily at 09:00", "daily at 10:00", "daily at 09:00":
        harness.advance("1d")
        harness.edit_routine(routine_id, when=when)
        version = harness.calendars["main"][routine_id].newest
        schedule_text = serialize_schedule(version.routine.schedule)
        earlier_schedules.append(
            {"routine": routine_id, "schedule": schedule_text, "written_ms": version.written_ms}
        )
    # Make the third version an exact revert, including its start date.
    earlier_schedules[2]["schedule"] = earlier_schedules[0]["schedule"]
    harness.advance("1d")
    harness.edit_routine(routine_id, when="daily at 20:00")
    harness.earlier_schedules = earlier_schedules
    harness.start()
    due_times = sorted(format_times(harness.list_runs(routine_id), "due_ms", "%d %H:%M"))
    assert due_times == ["11 08:00", "12 09:00", "13 10:00", "14 09:00"]
