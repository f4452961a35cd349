"""`rota watch feed`: the items of an RSS, Atom or JSON feed, without their dates."""

import hashlib
import io
from typing import Any, NamedTuple

import feedparser

from rota.errors import BadInputError
from rota.text import to_single_line
from rota.watch.charsets import decode_body
from rota.watch.download import Response, download_url
from rota.watch.filters import compile_patterns, omit_matching_lines
from rota.watch.html_text import extract_fragment_text
from rota.watch.json_text import parse_json, starts_like_json
from rota.watch.options import WatchOptions
from rota.watch.xml_truncation import require_complete_feed

_MAX_HEADING_CHARS = 1_000
# Limits the output of several hundred items to the size that a check's diff covers.
_MAX_TEXT_CHARS = 300
_NOT_A_FEED = "The response is not an RSS, Atom or JSON feed. To watch a page, use url:."


class _FeedItem(NamedTuple):
    title: str
    link: str
    id: str
    text: str


def read_feed(url: str, options: WatchOptions) -> list[str]:
    """Return a heading for each item, sorted, with its id and text indented below it."""
    patterns = compile_patterns(options.ignore_patterns)
    response = download_url(url, options.headers)
    parse_items = _parse_json_items if starts_like_json(response) else _parse_xml_items
    records = [
        omit_matching_lines(lines, patterns)
        for lines in map(_format_item, parse_items(response, options.encoding))
        # Ignoring a heading ignores its item.
        if omit_matching_lines(lines[:1], patterns)
    ]
    return [line for lines in sorted(records) for line in lines]


def _parse_xml_items(response: Response, encoding: str | None) -> list[_FeedItem]:
    text = decode_body(response, encoding).lstrip()
    feed = feedparser.parse(
        io.BytesIO(text.encode()),
        response_headers={"content-type": "application/xml; charset=utf-8"},
        sanitize_html=False,
        resolve_relative_uris=False,
    )
    if not feed.get("version"):
        raise BadInputError(_NOT_A_FEED)
    require_complete_feed(text)
    return [
        _FeedItem(entry.get("title", ""), _get_link(entry), entry.get("id", ""), _get_text(entry))
        for entry in feed.entries
    ]


def _get_link(entry: Any) -> str:
    """Return the link, or the enclosure of an item that has no other identifier."""
    if entry.get("link") or entry.get("id"):
        return str(entry.get("link", ""))
    return " ".join(enclosure.get("href", "") for enclosure in entry.get("enclosures", ()))


def _get_text(entry: Any) -> str:
    parts = [entry.get("summary_detail"), *entry.get("content", ())]
    texts = [
        extract_fragment_text(part.value) if "html" in part.type else part.value
        for part in parts
        if part
    ]
    return " ".join(dict.fromkeys(texts))


def _parse_json_items(response: Response, encoding: str | None) -> list[_FeedItem]:
    match parse_json(response, encoding):
        case {"version": str(version), "items": list(items)} if "jsonfeed.org" in version:
            return [_convert_json_item(item) for item in items if isinstance(item, dict)]
    raise BadInputError(_NOT_A_FEED)


def _convert_json_item(item: dict[str, Any]) -> _FeedItem:
    def get_field(name: str) -> str:
        return "" if item.get(name) is None else str(item[name])

    content = get_field("content_text") or extract_fragment_text(get_field("content_html"))
    link = get_field("url") or get_field("external_url")
    return _FeedItem(get_field("title"), link, get_field("id"), f"{get_field('summary')} {content}")


def _format_item(item: _FeedItem) -> list[str]:
    link = item.link or item.id
    lines = [to_single_line(f"{item.title} <{link}>", _MAX_HEADING_CHARS)]
    if item.id not in ("", link):
        lines.append(f"  id: {to_single_line(item.id, _MAX_HEADING_CHARS)}")
    if text := " ".join(item.text.split()):
        truncated = to_single_line(text[: _MAX_TEXT_CHARS + 1], _MAX_TEXT_CHARS)
        if truncated != text:
            truncated += f" [{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}]"
        lines.append(f"  text: {truncated}")
    return lines
