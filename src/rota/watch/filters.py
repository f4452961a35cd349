"""`--ignore`: regular expressions for the lines to omit."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rota.errors import BadInputError
from rota.text import format_excerpt


def compile_patterns(patterns: Iterable[str]) -> list[re.Pattern[str]]:
    return [_compile_pattern(pattern) for pattern in patterns]


def omit_matching_lines(lines: list[str], patterns: Sequence[re.Pattern[str]]) -> list[str]:
    for pattern in patterns:
        lines = [line for line in lines if not pattern.search(line)]
    return lines


def check_pattern_syntax(pattern: str) -> None:
    # Only the parser takes linear time: compiling one wide character range takes milliseconds.
    with _translate_syntax_errors(pattern):
        re._parser.parse(pattern)  # type: ignore[attr-defined]


@contextmanager
def _translate_syntax_errors(pattern: str) -> Iterator[None]:
    try:
        yield
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise BadInputError(
            f"{format_excerpt(pattern)} is not a regular expression: {error}.", field="ignore"
        ) from None


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    with _translate_syntax_errors(pattern):
        compiled = re.compile(pattern)
    if compiled.search("") and compiled.search("\0"):
        raise BadInputError(
            f"{format_excerpt(pattern)} matches every line, so no change would be seen.",
            field="ignore",
        )
    return compiled
