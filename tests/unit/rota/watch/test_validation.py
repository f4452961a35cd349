"""Validation and quoting of `--watch` values when a routine is saved."""

import shlex

import pytest

from rota.errors import BadInputError
from rota.model.check_presets import expand_preset


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--selector p[", "not a CSS selector"),
        ("--selector //div", "not a CSS selector"),
        ("--ignore *Updated", "not a regular expression"),
        ("--ignore " + "(" * 3000, "not a regular expression"),
        ("--json-path $.items", "not JMESPath"),
        ("--json-path " + "(" * 3000, "not JMESPath"),
        ("--encoding klingon", "not an encoding"),
        ("--json-path a --links", "Use one"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_option_value_is_rejected_on_save(options, cause):
    with pytest.raises(BadInputError, match=cause):
        expand_preset(f"url:http://127.0.0.1/ {options}")


def test_shell_syntax_in_option_is_quoted():
    [command] = expand_preset(
        """url:https://example.org/it's --ignore "$(id); `id`" --selector #a"""
    )
    assert command.startswith("rota watch url ")
    assert "'$(id); `id`'" in command
    assert shlex.split(command)[3::2] == ["https://example.org/it's", "$(id); `id`", "#a"]


@pytest.mark.parametrize(
    ("watch", "cause"),
    [
        ("url:https://example.org --selectr p", "--selector"),
        ("url:https://example.org --selector ul li", "Quote a value"),
        ("url:https://example.org --selector 'ul", "quotation"),
        ("url:https://example.org --help", "No such option"),
        ("feed:https://example.org --links", "The options of feed:"),
        ("url:https://example.org --header 'Cookie: id=1'", "credential"),
        ("url:https://example.org --ignore " + "a" * 9_000, "8,000"),
    ],
    ids=lambda value: value[:50],
)
def test_invalid_option_is_rejected_on_save(watch, cause):
    with pytest.raises(BadInputError, match=cause) as error_info:
        expand_preset(watch)
    assert error_info.value.field == "watch"


@pytest.mark.parametrize("watch", ["", "gti:origin", "url:file:///etc/passwd", "prs:--web", "feed"])
def test_invalid_watch_is_rejected(watch):
    with pytest.raises(BadInputError) as error_info:
        expand_preset(watch)
    assert error_info.value.field == "watch"
