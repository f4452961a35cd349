"""Decode a response body, using the charset labels and the precedence of browsers."""

import codecs
import re

import webencodings

from rota.errors import BadInputError, UnavailableError
from rota.text import format_excerpt
from rota.watch.download import Response

_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.:-]+)""")
# Browsers decode these with more characters than the Python codec of the same name has.
_SUPERSETS = {"gbk": "gb18030", "euc-jp": "euc_jis_2004", "iso-2022-jp": "iso2022_jp_ext"}


def decode_body(response: Response, override: str | None, meta_charset: str = "") -> str:
    """Decode by the first of: byte order mark, `override`, header, document, UTF-8."""
    declaration = _XML_DECLARATION.match(response.body)
    embedded = webencodings.lookup(meta_charset or (declaration[1].decode() if declaration else ""))
    if embedded and embedded.name.startswith("utf-16"):
        # The label was readable as ASCII, so the document is not UTF-16.
        embedded = webencodings.UTF8
    encoding = get_encoding(override) if override else webencodings.lookup(response.charset)
    encoding = encoding or embedded
    if encoding and encoding.name in _SUPERSETS:
        encoding = webencodings.Encoding(encoding.name, codecs.lookup(_SUPERSETS[encoding.name]))
    # Unlike U+FFFD, escapes keep different invalid bytes different.
    errors = "backslashreplace" if encoding else "strict"
    try:
        text, _ = webencodings.decode(response.body, encoding or webencodings.UTF8, errors)
    except UnicodeDecodeError as error:
        raise _build_encoding_error(f"byte {error.start:,} is not valid {error.encoding}") from None
    if "\0" in text[:8]:
        raise _build_encoding_error("it starts with NUL characters")
    if not text.strip():
        raise UnavailableError("The response is empty.")
    return text


def get_encoding(label: str) -> webencodings.Encoding:
    """Return the encoding for a WHATWG `label`, or else for a Python codec name such as cp850."""
    if encoding := webencodings.lookup(label):
        return encoding
    try:
        "a".encode(label)  # Raises for the codecs that are not text encodings.
    except (LookupError, ValueError):
        raise BadInputError(
            f"{format_excerpt(label)} is not an encoding. Use a name such as windows-1251.",
            field="encoding",
        ) from None
    return webencodings.Encoding(label, codecs.lookup(label))


def _build_encoding_error(reason: str) -> BadInputError:
    return BadInputError(
        f"The response's encoding is unknown: {reason}. "
        "Name it with --encoding, such as --encoding windows-1252."
    )
