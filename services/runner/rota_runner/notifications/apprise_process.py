"""Subprocess that reads `[url, title, body]` JSON lines and prints an error, or "", for each."""

import json
import logging
import re
import sys
from contextlib import redirect_stdout

import apprise

_STATUS_PATTERN = re.compile(r"\b(?:error|code|status)[ =:]+([1-5]\d\d)\b", re.IGNORECASE)
# These services render Markdown in plain-text messages. Apprise itself escapes the text for a URL
# that has `format=markdown`.
_MARKDOWN_SERVICE_PATTERN = re.compile(
    r"(?!.*[?&]format=markdown)"
    r"(?:(?:discord|guilded|mmosts?|rockets?)://|https://discord(?:app)?\.)",
    re.IGNORECASE,
)
_MARKUP_PATTERN = re.compile(r"[\\`*_~|\[\]<>#]")
# A long message is split into at most a few parts. Below this limit, as for SMS, it would become
# dozens, each of which may be billed, so it is truncated.
MIN_SPLIT_LIMIT = 1_000
_OVERFLOW_PARAMETER_PATTERN = re.compile(r"[?&]overflow=", re.IGNORECASE)


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _enforce_length_limit(service: apprise.NotifyBase) -> None:
    """Apprise defines each service's limit, but its default mode, UPSTREAM, does not apply it."""
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        can_split = service.body_maxlen >= MIN_SPLIT_LIMIT
        service.overflow_mode = (
            apprise.OverflowMode.SPLIT if can_split else apprise.OverflowMode.TRUNCATE
        )


def send_notification(url: str, title: str, body: str) -> str:
    """Send one notification to the Apprise `url`. Return an error message, or "" on success."""
    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Rota", async_mode=False))
    if not services.add(url):
        return "Apprise does not understand its URL. Remove the target and add it again."
    if not _OVERFLOW_PARAMETER_PATTERN.search(url):
        for service in services:
            _enforce_length_limit(service)
    if _MARKDOWN_SERVICE_PATTERN.match(url):
        title, body = (_MARKUP_PATTERN.sub(r"\\\g<0>", text) for text in (title, body))
    collector = _WarningCollector()
    logging.getLogger("apprise").addHandler(collector)
    try:
        # Declared as text, it is escaped for the services that take HTML or Markdown.
        if services.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
            return ""
    finally:
        logging.getLogger("apprise").removeHandler(collector)
    # Apprise's log messages may contain the URL, which is secret, so only the status is returned.
    warning_text = " ".join(collector.messages)
    if status := _STATUS_PATTERN.search(warning_text):
        return f"it answered with status {status[1]}"
    return (
        "it could not be reached"
        if "connection" in warning_text.lower()
        else "it refused the message"
    )


def main() -> None:
    for line in sys.stdin.buffer:
        with redirect_stdout(sys.stderr):
            error = send_notification(*json.loads(line))
        print(json.dumps(error), flush=True)


if __name__ == "__main__":
    main()
