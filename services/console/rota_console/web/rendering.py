"""Jinja rendering. Markup and invisible control characters are escaped in every value."""

from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from rota.action import get_action
from rota.text import escape_invisible, format_count, format_duration, format_usd, to_single_line
from rota_console.web.formatting import capitalize_first, group_by_routine


def build_url(page: str, name: str = "", **query: object) -> str:
    """Return a URL relative to the login's base path. Empty `query` values are omitted."""
    path = f"{page}/{quote(name, safe='')}" if name else page
    query_string = urlencode({key: value for key, value in query.items() if value})
    return f"{path}?{query_string}" if query_string else path


def render_template(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)


def _escape_control_characters(value: object) -> object:
    return (
        escape_invisible(value)
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("rota_console"),
    autoescape=True,
    finalize=_escape_control_characters,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals["build_url"] = build_url
_environment.filters.update(
    action=get_action,
    group_by_routine=group_by_routine,
    format_count=format_count,
    format_usd=format_usd,
    to_single_line=to_single_line,
    capitalize_first=capitalize_first,
    format_duration=format_duration,
)
