"""Classifies an agent's error text as a quota, login or billing failure, and parses reset times.

Only the agent's own error fields of a failed turn are classified, and structured signals take
precedence. Task output is never classified, or any web page could suspend a session.
"""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from rota.units import DAY_MS
from rota_runner.agents.base import Failure, FailureKind

# The longest real message, Codex's, has about 200 characters.
MAX_MESSAGE_CHARS = 1000
# Monthly limits are the longest that providers have.
MAX_RESET_MS = 32 * DAY_MS

# Patterns are tried in order; the first match wins.
_KIND_PATTERNS = {
    FailureKind.BILLING: (
        r"credit balance is too low|check your plan and billing|insufficient_quota"
        r"|your seat type doesn't include|usage allocation has been disabled"
    ),
    FailureKind.QUOTA: (
        r"you(?:'ve| have) (?:hit|reached|exhausted) your|usage_limit_reached"
        r"|(?:usage|session|hour|daily|weekly|monthly|rate) limit reached"
        r"|out of (?:extra )?usage|429 too many requests"
    ),
    FailureKind.LOGIN: (
        r"not logged in|please run /login|invalid (?:x-)?api.key|401 unauthorized"
        r"|authentication.(?:required|failed|error)|token (?:has |is )?expired"
        r"|(?:log|sign) in again"
    ),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EPOCH_PATTERN = re.compile(r"limit reached\|(\d{10})\b")
_UTC_DATE_PATTERN = re.compile(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) utc")
_DELAY_PATTERN = re.compile(
    r"(?:try again in|resets? (?:after|in)) ~?((?:\d{1,6} ?[dhms][a-z]*[ ,]*)+)"
)
_UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_CLOCK_TIME_PATTERN = re.compile(
    r"(?:resets|try again)(?: at)? "
    rf"(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]{1,64})\))?",
    re.IGNORECASE,
)


def classify_failure(
    text: str,
    *,
    now_ms: int,
    kind: FailureKind | None = None,
    resets_at_ms: int | None = None,
    zone: tzinfo | None = None,
) -> Failure:
    """Classify the error `text`. `kind` and `resets_at_ms`, if set, override the parsed values.

    A time without a time zone is interpreted in `zone`, by default the local zone.
    """
    message = " ".join(text[:MAX_MESSAGE_CHARS].split())
    normalized = message.replace("’", "'")
    kind = kind or next(
        (
            kind
            for kind, pattern in _KIND_PATTERNS.items()
            if re.search(pattern, normalized, re.IGNORECASE)
        ),
        FailureKind.OTHER,
    )
    if kind is not FailureKind.QUOTA:
        return Failure(kind, message)
    candidates_ms = resets_at_ms, _parse_reset_ms(normalized, now_ms, zone)
    plausible_ms = (
        reset_ms
        for reset_ms in candidates_ms
        if reset_ms and now_ms < reset_ms <= now_ms + MAX_RESET_MS
    )
    return Failure(kind, message, next(plausible_ms, None))


def build_timeout_failure(timeout_s: float) -> Failure:
    return Failure(FailureKind.TIMEOUT, f"The agent did not finish in {timeout_s:g} s.")


def build_exit_failure(exit_code: int, stderr: bytes) -> Failure:
    """Build the failure of an agent that exited without a reply. `stderr` is not classified."""
    stderr_tail = stderr.decode(errors="replace").strip()[-MAX_MESSAGE_CHARS:]
    message = f"The agent exited with status {exit_code} and no answer"
    return Failure(FailureKind.OTHER, f"{message}: {stderr_tail}" if stderr_tail else f"{message}.")


def _parse_reset_ms(text: str, now_ms: int, zone: tzinfo | None) -> int | None:
    lowercase_text = text.lower()
    if match := _EPOCH_PATTERN.search(lowercase_text):
        return int(match[1]) * 1000
    if match := _DELAY_PATTERN.search(lowercase_text):
        parts = re.findall(r"(\d+) ?([dhms])", match[1])
        return now_ms + 1000 * sum(int(count) * _UNIT_SECONDS[unit] for count, unit in parts)
    try:
        if match := _UTC_DATE_PATTERN.search(lowercase_text):
            reset_time = datetime.fromisoformat(f"{match[1]}T{match[2]}").replace(tzinfo=UTC)
            return int(reset_time.timestamp()) * 1000
        if match := _CLOCK_TIME_PATTERN.search(text):
            return _resolve_clock_time_ms(match, now_ms, zone)
    except (ValueError, KeyError, OSError, OverflowError):  # Invalid date or unknown zone.
        pass
    return None


def _resolve_clock_time_ms(match: re.Match[str], now_ms: int, zone: tzinfo | None) -> int:
    now = datetime.fromtimestamp(now_ms / 1000, ZoneInfo(match["zone"]) if match["zone"] else zone)
    hour = int(match["hour"]) % 12 + (12 if match["half"].lower() == "p" else 0)
    reset_time = now.replace(hour=hour, minute=int(match["minute"] or 0), second=0, microsecond=0)
    if match["month"]:
        month, day = _MONTHS.index(match["month"].lower()) + 1, int(match["day"])
        year = int(match["year"] or now.year + (month < now.month))
        reset_time = reset_time.replace(year=year, month=month, day=day)
    elif reset_time <= now - timedelta(minutes=1):
        reset_time += timedelta(days=1)
    # The message omits seconds, so a reset in the current minute may still be in the future.
    if now - timedelta(minutes=1) < reset_time <= now:
        reset_time += timedelta(minutes=1)
    return int(reset_time.timestamp()) * 1000
