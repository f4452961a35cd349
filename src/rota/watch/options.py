"""The options of `rota watch url` and `rota watch feed`, which `--watch` accepts too."""

from typing import NamedTuple

import click

from rota.errors import BadInputError


class WatchOptions(NamedTuple):
    selectors: tuple[str, ...] = ()
    json_path: str | None = None
    links: bool = False
    ignore_order: bool = False
    ignore_patterns: tuple[str, ...] = ()
    encoding: str | None = None
    headers: tuple[str, ...] = ()


_COMMON_OPTIONS = [
    click.Option(
        ["--ignore", "ignore_patterns"],
        metavar="REGEX",
        multiple=True,
        help="Omit the lines that contain a match. Repeatable.",
    ),
    click.Option(["--encoding"], metavar="NAME", help="Decode with this, such as windows-1251."),
    click.Option(
        ["--header", "headers"],
        metavar="'NAME: VALUE'",
        multiple=True,
        help="Send this request header. {SECRET} in the value is replaced with that secret or "
        "environment variable. Repeatable.",
    ),
]
OPTIONS_BY_KIND = {
    "url": [
        click.Option(
            ["--selector", "selectors"],
            metavar="CSS",
            multiple=True,
            help="Print only the HTML elements that match. Repeatable.",
        ),
        click.Option(["--json-path"], metavar="JMESPATH", help="Print only this part of JSON."),
        click.Option(["--links"], is_flag=True, help="Print each link's target after its text."),
        click.Option(["--ignore-order"], is_flag=True, help="Sort the lines, or JSON's arrays."),
        *_COMMON_OPTIONS,
    ],
    "feed": _COMMON_OPTIONS,
}


def check_compatibility(options: WatchOptions) -> None:
    if options.json_path and (options.selectors or options.links):
        raise BadInputError("--json-path reads JSON; --selector and --links read HTML. Use one.")
