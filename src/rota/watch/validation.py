"""Checks the options of a watch when it is saved.

The caller is `sync`, outside any cage, so expressions are parsed and never run on a response.
"""

import click

from rota.errors import BadInputError
from rota.watch.charsets import get_encoding
from rota.watch.filters import check_pattern_syntax
from rota.watch.headers import parse_header
from rota.watch.html_text import check_selector_syntax
from rota.watch.json_text import compile_path
from rota.watch.options import OPTIONS_BY_KIND, WatchOptions, check_compatibility


def validate_arguments(kind: str, arguments: list[str]) -> None:
    """Raise `BadInputError` unless `arguments` are valid options of `rota watch KIND`."""
    options = _parse_arguments(kind, arguments)
    check_compatibility(options)
    for header in options.headers:
        parse_header(header)
    for selector in options.selectors:
        check_selector_syntax(selector)
    for pattern in options.ignore_patterns:
        check_pattern_syntax(pattern)
    if options.json_path:
        compile_path(options.json_path)
    if options.encoding:
        get_encoding(options.encoding)


def _parse_arguments(kind: str, arguments: list[str]) -> WatchOptions:
    options = OPTIONS_BY_KIND[kind]
    command = click.Command(kind, params=[*options], add_help_option=False)
    try:
        return WatchOptions(**command.make_context(kind, [*arguments]).params)
    except click.UsageError as error:
        names = ", ".join(option.opts[0] for option in options)
        raise BadInputError(
            f"{error.format_message()[:200].rstrip('.')}. The options of {kind}: are {names}. "
            "Quote a value that contains spaces."
        ) from None
