"""`rota watch url`: chooses how to read a response, and filters its lines."""

import re
from contextlib import suppress

from rota.errors import BadInputError
from rota.watch.charsets import decode_body
from rota.watch.download import Response, download_url
from rota.watch.filters import compile_patterns, omit_matching_lines
from rota.watch.json_text import declares_json, format_json, parse_json, starts_like_json
from rota.watch.options import WatchOptions, check_compatibility

_HTML_START = re.compile(rb"[\xef\xbb\xbf\xfe\xff]*\s*<(?:!doctype html|[a-z]\w*[\s>]|!--)", re.I)


def read_page(url: str, options: WatchOptions) -> list[str]:
    """Return the visible text, the JSON or the lines at `url`; for other content, a digest."""
    check_compatibility(options)
    patterns = compile_patterns(options.ignore_patterns)
    response = download_url(url, options.headers)
    if (json_lines := _read_json(response, options)) is not None:
        return omit_matching_lines(json_lines, patterns)
    records = [omit_matching_lines(lines, patterns) for lines in _read_records(response, options)]
    if options.ignore_order:
        # Lines stay with their record, so two rows that exchange a value are still a change.
        records = sorted(map(sorted, records))
    return [line for lines in records for line in lines]


def _read_json(response: Response, options: WatchOptions) -> list[str] | None:
    """Return the formatted JSON, or None if the response is something else."""
    if options.selectors or options.links:
        return None
    if options.json_path or declares_json(response):
        return format_json(parse_json(response, options.encoding), options)
    if starts_like_json(response):
        with suppress(BadInputError):
            return format_json(parse_json(response, options.encoding), options)
    return None


def _read_records(response: Response, options: WatchOptions) -> list[list[str]]:
    media_type = response.media_type or "text/plain"
    # Without its NUL bytes, the start of UTF-16 markup is ASCII.
    start = response.body[:1024].replace(b"\0", b"")
    is_untyped_html = not response.media_type and _HTML_START.match(start)
    if "html" in media_type or is_untyped_html or options.selectors or options.links:
        from rota.watch.html_text import extract_page_records

        return extract_page_records(response, options)
    is_xml = media_type.endswith(("/xml", "+xml"))
    expects_text = options.encoding or options.ignore_patterns or options.ignore_order
    if not (media_type.startswith("text/") or is_xml or expects_text):
        import hashlib

        digest = hashlib.sha256(response.body).hexdigest()
        return [[f"{media_type}, {len(response.body):,} bytes, {digest[:16]}"]]
    text = decode_body(response, options.encoding)
    if is_xml:
        from rota.watch.xml_truncation import require_complete_xml

        require_complete_xml(text)
    return [text.splitlines()]
