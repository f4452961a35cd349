import pytest

from rota.text import escape_invisible, format_duration, format_usd, to_single_line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ls\x1b[2K\rrm", r"ls\x1b[2K\rrm"),
        ("safe\u202etxt.exe", r"safe\u202etxt.exe"),
        ("r\u200dm\u3164", r"r\u200dm\u3164"),
        ("hi\U000e0041\ufe01", r"hi\U000e0041\ufe01"),
        ("\x9b31m\u2028", r"\x9b31m\u2028"),
    ],
)
def test_invisible_characters_are_escaped(text, expected):
    assert escape_invisible(text) == expected


def test_printable_unicode_is_preserved():
    text = "Příliš 猫\n\tمی\u200cخواهم ❤\ufe0f 👩\u200d💻"
    assert escape_invisible(text) == text


def test_single_line_collapses_whitespace_and_truncates():
    assert to_single_line("one\n  two three", 9) == "one two …"


def test_usd_amounts_and_durations_are_formatted():
    assert [format_usd(None), format_usd(0.004), format_usd(1234.5)] == [
        "unknown",
        "$0.004",
        "$1,234.50",
    ]
    assert [format_duration(0), format_duration(90_000), format_duration(26 * 3_600_000)] == [
        "0s",
        "1m30s",
        "1d2h",
    ]
