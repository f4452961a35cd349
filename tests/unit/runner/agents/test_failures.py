"""Classification of the limit messages that real agents print."""

from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota_runner.agents import FailureKind
from rota_runner.agents.failures import MAX_RESET_MS, classify_failure
from tests.support.times import parse_ms

NOW_MS = parse_ms("2027-01-02T15:00Z")
CODEX_LIMIT = "You’ve hit your usage limit."
CODEX_HINT = "https://chatgpt.com/settings/usage to purchase more credits or try again at"
RESET_BY_QUOTA_MESSAGE = {
    "You've hit your 5-hour limit · resets 7pm (Europe/Prague)": "2027-01-02T19:00+01:00",
    "You've hit your weekly limit · resets Jan 5, 7pm (Europe/Prague)": "2027-01-05T19:00+01:00",
    "You've hit your session limit · resets 12:50am (America/Los_Angeles)": "2027-01-03T08:50Z",
    "5-hour limit reached ∙ resets 3pm": "2027-01-02T15:00-05:00",
    "Session limit reached ∙ resets 9pm": "2027-01-02T21:00-05:00",
    "Session limit reached ∙ resets 9am": "2027-01-03T09:00-05:00",
    "Session limit reached ∙ resets 10am": "2027-01-02T10:01-05:00",
    "Claude AI usage limit reached|1798920000": "2027-01-02T20:00Z",
    "Claude AI usage limit reached|1760000000": None,
    "You're out of usage credits": None,
    "You're out of extra usage · resets 12pm (UTC)": "2027-01-03T12:00Z",
    "Your org is out of usage": None,
    "You have reached your specified API usage limits. "
    "You will regain access on 2027-02-01 at 00:00 UTC.": "2027-02-01T00:00Z",
    "You have reached your specified workspace API usage limits. "
    "You will regain access on 2027-12-01 at 00:00 UTC.": None,
    f"{CODEX_LIMIT} Upgrade to Pro (https://chatgpt.com/explore/pro), "
    f"visit {CODEX_HINT} 5:08 PM.": "2027-01-02T17:08-05:00",
    f"{CODEX_LIMIT} Visit {CODEX_HINT} Jan 5th, 2027 4:08 PM.": "2027-01-05T16:08-05:00",
    f"{CODEX_LIMIT} To get more access now, send a request to your admin "
    "or try again at 5:08 PM.": "2027-01-02T17:08-05:00",
    f"{CODEX_LIMIT} Try again later.": None,
    "exceeded retry limit, last status: 429 Too Many Requests": None,
    f"{CODEX_LIMIT} Upgrade to Pro or try again in 4 days 3 hours 2 minutes.": "2027-01-06T18:02Z",
    "You have hit your ChatGPT usage limit (plus plan). Try again in ~57 min.": "2027-01-02T15:57Z",
    "You have exhausted your capacity on this model. "
    "Your quota will reset after 11h11m4s.": "2027-01-03T02:11:04Z",
    "You have exhausted your daily quota on this model.": None,
    "You've hit your weekly limit · resets Feb 30, 7pm": None,
    "You've hit your weekly limit · resets 7pm (Mars/Olympus)": None,
}


@pytest.mark.parametrize(("text", "reset"), RESET_BY_QUOTA_MESSAGE.items())
def test_quota_message_reset_time_is_parsed(text, reset):
    failure = classify_failure(text, now_ms=NOW_MS, zone=ZoneInfo("America/New_York"))
    assert (failure.kind, failure.resets_at_ms) == (FailureKind.QUOTA, reset and parse_ms(reset))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Credit balance is too low", FailureKind.BILLING),
        ("Quota exceeded. Check your plan and billing details.", FailureKind.BILLING),
        ("Your seat type doesn't include usage", FailureKind.BILLING),
        ("Your usage allocation has been disabled by your admin", FailureKind.BILLING),
        ("Not logged in · Please run /login", FailureKind.LOGIN),
        ("You've used 90% of your weekly limit · resets 7pm", FailureKind.OTHER),
        ("You're close to your usage limit", FailureKind.OTHER),
        ("You're now using extra usage", FailureKind.OTHER),
        ("Context limit reached", FailureKind.OTHER),
    ],
)
def test_other_messages_are_not_classified_as_quota(text, kind):
    failure = classify_failure(text, now_ms=NOW_MS)
    assert (failure.kind, failure.resets_at_ms) == (kind, None)


def test_date_without_year_rolls_over_to_next_year():
    text = "You've hit your weekly limit · resets Jan 2, 7pm (UTC)"
    assert classify_failure(text, now_ms=parse_ms("2026-12-30T00:00Z")).resets_at_ms == parse_ms(
        "2027-01-02T19:00Z"
    )


def test_structured_fields_override_message_text():
    text = "Not logged in. Try again in 5 minutes"
    failure = classify_failure(text, now_ms=NOW_MS, kind=FailureKind.QUOTA, resets_at_ms=NOW_MS + 1)
    assert (failure.kind, failure.resets_at_ms) == (FailureKind.QUOTA, NOW_MS + 1)


@given(
    st.sampled_from(list(RESET_BY_QUOTA_MESSAGE)),
    st.integers(0, 200),
    st.text("0123456789 :,/(apm)ſ٣", max_size=6),
)
def test_mutated_message_never_yields_out_of_range_reset(text, index, noise):
    index %= len(text)
    reset = classify_failure(text[:index] + noise + text[index + 1 :], now_ms=NOW_MS).resets_at_ms
    assert reset is None or NOW_MS < reset <= NOW_MS + MAX_RESET_MS
