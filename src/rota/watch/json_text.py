"""Format JSON and newline-delimited JSON with one value per line and sorted keys."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from rota.errors import BadInputError, NotFoundError, UnavailableError
from rota.text import format_excerpt, to_single_line
from rota.watch.charsets import decode_body
from rota.watch.download import Response
from rota.watch.options import WatchOptions

_LINE_DELIMITED_TYPES = ("ndjson", "jsonl", "jsonlines")
# Whitespace, and what byte order marks, UTF-16 and UTF-32 put before the first character.
_LEADING_BYTES = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"
# The most significant digits that any double needs.
_DOUBLE_DIGITS = 17
_NON_SPACE = re.compile(r"\S")
_FIRST_KEY = re.compile(r'[\s\[]*+\{\s*+"')
_PARTIAL_TOKEN = re.compile(r"[\w.+\\-]*+\s*+")


def declares_json(response: Response) -> bool:
    return response.media_type.endswith(("json", *_LINE_DELIMITED_TYPES))


def starts_like_json(response: Response) -> bool:
    return response.body.lstrip(_LEADING_BYTES).startswith((b"{", b"["))


def parse_json(response: Response, encoding: str | None) -> Any:
    """Return the response's value. Newline-delimited values are returned as a list."""
    text = _decode_json(response, encoding)
    try:
        try:
            value = json.loads(text, parse_float=_parse_decimal)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            return _parse_sequence(text)
    except (ValueError, RecursionError) as error:
        if _is_truncated(error):
            raise UnavailableError(
                "The response is not valid JSON: it was cut off inside a value."
            ) from None
        raise BadInputError(f"The response is not valid JSON: {error}.") from None
    return [value] if response.media_type.endswith(_LINE_DELIMITED_TYPES) else value


def format_json(value: Any, options: WatchOptions) -> list[str]:
    if options.json_path:
        value = _apply_path(value, options.json_path)
    try:
        if options.ignore_order:
            value = _sort_arrays(value)
        return json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False, default=str).split(
            "\n"
        )
    except RecursionError:
        raise BadInputError("The response's JSON is nested too deeply to print.") from None


def _parse_decimal(text: str) -> float | Decimal:
    """Parse `text` as a float, or as a Decimal if it has more digits than a double preserves."""
    if len(text) > _DOUBLE_DIGITS and len(Decimal(text).as_tuple().digits) > _DOUBLE_DIGITS:
        return Decimal(text)
    return float(text)


def _parse_sequence(text: str) -> list[Any]:
    """Return the values of NDJSON with any line ends, or of indented values as jq prints them."""
    decoder, values, index = json.JSONDecoder(parse_float=_parse_decimal), [], 0
    while start := _NON_SPACE.search(text, index):
        value, index = decoder.raw_decode(text, start.start())
        values.append(value)
    return values


def _is_truncated(error: Exception) -> bool:
    """Return whether the text has an object's key, and is valid JSON up to its last token."""
    if not isinstance(error, json.JSONDecodeError) or not _FIRST_KEY.match(error.doc):
        return False
    is_last_token = _PARTIAL_TOKEN.fullmatch(error.doc, error.pos) is not None
    return is_last_token or error.msg.startswith("Unterminated string")


def _decode_json(response: Response, encoding: str | None) -> str:
    # JSON is Unicode regardless of the header (RFC 8259); only legacy servers use other encodings.
    if not encoding:
        with suppress(UnicodeDecodeError):
            return response.body.decode(json.detect_encoding(response.body))
    return decode_body(response, encoding)


def compile_path(path: str) -> Any:
    import jmespath

    try:
        return jmespath.compile(path)
    except (ValueError, RecursionError) as error:
        raise _build_path_error(path, error) from None


def _build_path_error(path: str, error: Exception) -> BadInputError:
    return BadInputError(
        f"{format_excerpt(path)} is not JMESPath, such as items[].name: "
        f"{to_single_line(str(error))}",
        field="json_path",
    )


def _apply_path(value: Any, path: str) -> Any:
    from jmespath.exceptions import JMESPathError, JMESPathTypeError

    try:
        result = compile_path(path).search(value)
    except (JMESPathTypeError, TypeError):
        # The library's message would quote the response.
        raise BadInputError(
            f"{format_excerpt(path)} applies a function or a comparison to a value of the wrong "
            "type.",
            field="json_path",
        ) from None
    except JMESPathError as error:
        raise _build_path_error(path, error) from None
    if result is None:
        raise NotFoundError(
            f"The JSON has no value at {format_excerpt(path)}. "
            "If it may be null or absent, write the path in square brackets."
        )
    return result


def _sort_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sort_arrays(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(
            map(_sort_arrays, value), key=lambda item: json.dumps(item, sort_keys=True, default=str)
        )
    return value
