"""Detects XML that ends early, which a lenient parser would read as a shorter document."""

import re
from xml.parsers import expat

from rota.errors import UnavailableError

_FEED_ROOT = re.compile(r"<(?:\w+:)?(?:rss|feed|RDF)[\s>]")
_END_OF_INPUT_ERRORS = (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN)


def require_complete_xml(text: str) -> None:
    """Raise if the root element is not closed. Other syntax errors are common, and tolerated."""
    tags: list[str] = []

    def record_root(tag: str, _attributes: object) -> None:
        tags.append(tag)
        parser.StartElementHandler = None

    parser = expat.ParserCreate()
    parser.StartElementHandler = record_root
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        ended_early = expat.ErrorString(error.code) in _END_OF_INPUT_ERRORS
        if f"</{tags[0]}" not in text if tags else ended_early:
            raise UnavailableError(
                "The response was cut off: its XML root element is not closed."
            ) from None


def require_complete_feed(text: str) -> None:
    """Like `require_complete_xml`, but skip what precedes the root, such as a PHP warning."""
    root = _FEED_ROOT.search(text)
    require_complete_xml(text[root.start() :] if root else text)
