"""Sanitizes untrusted text for display, and formats amounts, durations and ids."""

import unicodedata

# Classified as letters or marks, but rendered invisibly.
_BLANK_CHARACTERS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u180b\u180c\u180d\u2800\u3164\uffa0")
_EMOJI_VARIATION_SELECTOR = "\ufe0f"
_JOINERS = "\u200c\u200d"


def escape_invisible(text: str) -> str:
    """Escape control, bidirectional and invisible characters, except newlines and tabs."""
    if text.isascii() and text.isprintable():
        return text
    text = text.replace("\r\n", "\n")
    return "".join(
        ascii(char)[1:-1] if _is_invisible(char, previous_char) else char
        for previous_char, char in zip(" " + text, text, strict=False)
    )


def to_single_line(text: str, width: int = 200) -> str:
    """Escape `text`, collapse its whitespace, and truncate it to `width` with an ellipsis."""
    # Escaping is slow and never shortens text, so only the part that can be shown is escaped.
    line = escape_invisible(" ".join(text.split(maxsplit=width))[: width + 1])
    return line if len(line) <= width else line[: width - 1] + "…"


def format_excerpt(text: object) -> str:
    """Return the repr of the first 60 characters of untrusted `text`, for an error message."""
    value_text = str(text)
    return repr(value_text if len(value_text) <= 60 else value_text[:60] + "...")


def quote_text(text: str, width: int = 200) -> str:
    """Return untrusted `text` in double quotes, sanitized by `to_single_line`."""
    return f'"{to_single_line(text, width)}"'


def quote_name(name: str) -> str:
    """Quote a routine's title or a user-supplied id for use in a sentence, at 80 characters."""
    return quote_text(name, 80)


def truncate_to_bytes(text: str, max_bytes: int) -> str:
    """Truncate `text` to `max_bytes` of UTF-8, at a character boundary."""
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore")


def format_usd(amount_usd: float | None) -> str:
    if amount_usd is None:
        return "unknown"
    return f"${amount_usd:.3f}" if 0 < amount_usd < 0.01 else f"${amount_usd:,.2f}"


def format_duration(duration_ms: int) -> str:
    """Format `duration_ms` in the syntax that `parse_duration` accepts: 90,000 is "1m30s"."""
    seconds, parts = round(duration_ms / 1000), []
    for unit, unit_seconds in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)):
        count, seconds = divmod(seconds, unit_seconds)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shorten_id(identifier: str) -> str:
    """Return the 8-character short form of `identifier`, omitting any shared prefix."""
    has_common_prefix = identifier.startswith(("r1-", "refused-"))
    return (identifier.rpartition("-")[2] if has_common_prefix else identifier)[:8]


def _is_invisible(char: str, previous_char: str) -> bool:
    if char in "\n\t ":
        return False
    if char == _EMOJI_VARIATION_SELECTOR or char in _JOINERS:
        # Emoji and several scripts need these; after ASCII or repeated, they only hide content.
        return previous_char.isascii() or previous_char == char or previous_char in _JOINERS
    return (
        not char.isprintable()
        or char in _BLANK_CHARACTERS
        or unicodedata.name(char, "").startswith("VARIATION SELECTOR")
    )
