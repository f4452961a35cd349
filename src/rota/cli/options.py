"""Options and parameter types shared by several commands."""

import sys
from collections.abc import Callable
from typing import Any

import click

CommandCallback = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
session_option = click.option(
    "--session",
    "-s",
    default="",
    metavar="NAME",
    help="The session, as name or machine/name. Implied inside one.",
)
yes_option = click.option(
    "--yes", "-y", is_flag=True, help="As the owner, confirm a change that involves attendees."
)


class _CountType(click.ParamType[int]):
    """A non-negative int32. Unlike `IntRange`, it omits the upper bound from the help."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return click.IntRange(0, 2**31 - 1).convert(value, param, ctx)


COUNT_TYPE = _CountType()
limit_option = click.option(
    "--limit",
    "-n",
    type=COUNT_TYPE,
    default=50,
    metavar="N",
    help="Show the newest N. [default: 50]",
)

# Linux's size limit for one environment variable (MAX_ARG_STRLEN).
_MAX_SECRET_BYTES = 128 * 1024


def parse_amount_usd(text: str) -> float:
    """Parse an amount such as "0.50" or "$2". Raises ValueError."""
    try:
        return float(str(text).removeprefix("$"))
    except ValueError:
        raise ValueError(f"{text[:50]!r} is not an amount of dollars. Write it as 0.50.") from None


def combine_options(
    *options: Callable[[CommandCallback], CommandCallback],
) -> Callable[[CommandCallback], CommandCallback]:
    """Combine the decorators in `options` into one, preserving their order in the help."""

    def apply_options(command: CommandCallback) -> CommandCallback:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def read_secret(label: str) -> str:
    """Read a secret from a prompt or standard input, so that it is not in argv or shell history."""
    if sys.stdin.isatty():
        return str(click.prompt(f"{label} (not shown)", hide_input=True, err=True)).strip()
    return sys.stdin.buffer.readline(_MAX_SECRET_BYTES).decode(errors="replace").strip()
