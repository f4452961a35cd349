"""Schedule phrases that the parser's unit tests and property tests share."""

from pathlib import Path

import pytest

REPEATING_PHRASES = [
    ("every 1s", "every second", "01-02 16:00:31", "01-02 16:00:32"),
    ("every 90m", "every 90 minutes", "01-02 17:30:30", "01-02 19:00:30"),
    ("hourly", "every hour", "01-02 17:00:30", "01-02 18:00:30"),
    ("FREQ=HOURLY;INTERVAL=2", "every 2 hours", "01-02 18:00:30", "01-02 20:00:30"),
    ("hourly at :15", "every hour at :15", "01-02 16:15", "01-02 17:15"),
    ("*/5 * * * *", "every 5 minutes on the clock", "01-02 16:05", "01-02 16:10"),
    ("every 6h starting tomorrow 08:00", "every 6 hours", "01-03 08:00", "01-03 14:00"),
    ("daily 08:00", "every day at 08:00", "01-03 08:00", "01-04 08:00"),
    ("@daily", "every day at 00:00", "01-03 00:00", "01-04 00:00"),
    ("Every Evening", "every day at 18:00", "01-02 18:00", "01-03 18:00"),
    ("every 2d at 08:00", "every 2 days at 08:00", "01-03 08:00", "01-05 08:00"),
    ("every other day at 20:00", "every 2 days at 20:00", "01-02 20:00", "01-04 20:00"),
    ("daily at 8:00 and 20:00", "every day at 08:00 and 20:00", "01-02 20:00", "01-03 08:00"),
    ("daily at 8am, 8:30pm", "every day at 08:00 and 20:30", "01-02 20:30", "01-03 08:00"),
    ("daily at 9 from 1 June", "every day at 09:00", "06-01 09:00", "06-02 09:00"),
    ("weekdays at 9", "every weekday at 09:00", "01-04 09:00", "01-05 09:00"),
    ("weekdays 9", "every weekday at 09:00", "01-04 09:00", "01-05 09:00"),
    ("0 9 * * friday", "every Friday at 09:00", "01-08 09:00", "01-15 09:00"),
    ("every last friday", "every month on the last Friday at 09:00", "01-29 09:00", "02-26 09:00"),
    ("mon-fri 9:00", "every weekday at 09:00", "01-04 09:00", "01-05 09:00"),
    ("0 9 * * MON-FRI", "every weekday at 09:00", "01-04 09:00", "01-05 09:00"),
    ("weekends at noon", "every Saturday and Sunday at 12:00", "01-03 12:00", "01-09 12:00"),
    ("daily at 9 except sun", "every Monday to Saturday at 09:00", "01-04 09:00", "01-05 09:00"),
    ("tuesdays at 7:30pm", "every Tuesday at 19:30", "01-05 19:30", "01-12 19:30"),
    ("weekly on mon 9:00", "every Monday at 09:00", "01-04 09:00", "01-11 09:00"),
    ("weekly at 17:00", "every Saturday at 17:00", "01-02 17:00", "01-09 17:00"),
    ("every other monday", "every 2 weeks on Monday at 09:00", "01-04 09:00", "01-18 09:00"),
    ("monthly on the 15th", "every month on the 15th at 09:00", "01-15 09:00", "02-15 09:00"),
    ("last day of the month", "every month on the last day at 09:00", "01-31 09:00", "02-28 09:00"),
    ("0 9 * * sun-sun", "every Sunday at 09:00", "01-03 09:00", "01-10 09:00"),
    ("0 9 * * fri-sun", "every Friday to Sunday at 09:00", "01-03 09:00", "01-08 09:00"),
    ("0 9 L * *", "every month on the last day at 09:00", "01-31 09:00", "02-28 09:00"),
    ("0 9 LW * *", "every month on the last weekday at 09:00", "01-29 09:00", "02-26 09:00"),
    (
        "2nd thursday of each month",
        "every month on the second Thursday at 09:00",
        "01-14 09:00",
        "02-11 09:00",
    ),
    ("rrule:freq=weekly;byday=mo;byhour=7", "every Monday at 07:00", "01-04 07:00", "01-11 07:00"),
    (
        "every 15m from 9 to 5 on weekdays",
        "every 15 minutes from 09:00 to 17:00 on weekdays",
        "01-04 09:00",
        "01-04 09:15",
    ),
    (
        "every 2h between 22:00 and 2:00",
        "every day at 00:00, 02:00 and 22:00",
        "01-02 22:00",
        "01-03 00:00",
    ),
]

THURSDAY = "2027-01-07 10:20"


def load_cases(marker):
    """Return (phrase, expectation) for each phrase under a heading that starts with `marker`."""
    cases, heading = [], ""
    for line in Path(__file__).with_name("schedule_phrases.txt").read_text("utf-8").splitlines():
        if line.startswith(("= ", "! ")):
            heading = line
        elif line and not line.startswith("#") and heading.startswith(marker):
            cases.append(pytest.param(line, heading[2:], id=line))
    return cases
