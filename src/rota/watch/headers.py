"""Request headers with secret placeholders. Error messages never include a header's value."""

import os
import re
from typing import NamedTuple

from rota.errors import BadInputError

_HEADER = re.compile(r"([\w-]+):(.*)", re.ASCII)
_PLACEHOLDER = re.compile(r"\$?\{([A-Za-z_]\w*)\}", re.ASCII)
_CREDENTIAL_NAME = re.compile(r"authorization|cookie|api-?key|token|secret", re.IGNORECASE)


class Header(NamedTuple):
    name: str
    template: str

    @property
    def has_secret(self) -> bool:
        return _PLACEHOLDER.search(self.template) is not None

    def render_line(self) -> bytes:
        """Return the header as it is sent, with each `{NAME}` read from the environment."""
        return os.fsencode(f"{self.name}: {_PLACEHOLDER.sub(_read_secret, self.template)}")


def parse_header(text: str) -> Header:
    match = _HEADER.fullmatch(text.strip())
    if not match or not text.isprintable():
        raise BadInputError(
            "A header has the form 'NAME: VALUE', on one line, "
            "such as 'Authorization: Bearer {API_TOKEN}'.",
            field="header",
        )
    header = Header(match[1], match[2].strip())
    if _CREDENTIAL_NAME.search(header.name) and not header.has_secret:
        raise BadInputError(
            f"The header {header.name} holds a credential, and commands are stored in the "
            "calendar. Store the value with `rota session set SESSION --secret NAME`, and write "
            "{NAME} in the header.",
            field="header",
        )
    return header


def _read_secret(placeholder: re.Match[str]) -> str:
    name = placeholder[1]
    value = os.environ.get(name, "").strip()
    if not value or not value.isprintable():
        failure = "contains a line break or a control character" if value else "is not set"
        raise BadInputError(
            f"The secret {name} {failure}. Set it with `rota session set SESSION --secret {name}`.",
            field="header",
        )
    return value
