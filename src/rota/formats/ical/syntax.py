"""iCalendar syntax: line folding, text escaping and nested components."""

import quopri
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import webencodings

from rota.errors import BadInputError
from rota.text import format_excerpt

_MAX_LINE_BYTES = 75
# Valid nesting is four levels deep: VCALENDAR, VEVENT, VALARM, VLOCATION.
_MAX_DEPTH = 8

_CONTENT_LINE = re.compile(r'([A-Za-z0-9_.-]++) *+((?:;(?:[^";:]++|"[^"]*+")*+)*+):(.*)', re.DOTALL)
_PARAMETER = re.compile(r';([^=;]*+)=((?:[^";]++|"[^"]*+")*+)')
# Some programs leave a zone such as UTC+02:00 unquoted, although its colon ends the parameters.
_UNQUOTED_ZONE = re.compile(
    r'^([\w-]++;TZID=)(\(?(?:UTC|GMT) ?[+-]\d\d?:\d\d(?!\d)[^":;]*+)(?=[:;])', re.IGNORECASE
)
# A BEGIN line is too short to be folded, so an indented line after it indicates manual indentation.
_INDENTED_COMPONENT = re.compile(
    r"^[ \t]{0,16}BEGIN:V[A-Z]{1,10} {0,8}\n++[ \t]++[\w-]++[;:]", re.IGNORECASE | re.MULTILINE
)
_INDENT = re.compile(r"^[ \t]++(?=[A-Za-z-]++(?:;[\w-]++=|:(?!//)))", re.MULTILINE)
_QUOTED_PRINTABLE = re.compile(r"[\w-]{1,50};[^:]{0,200}?QUOTED-PRINTABLE", re.IGNORECASE)
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


class Property(NamedTuple):
    """The raw value and the parameters of a content line. `text` is the unescaped value."""

    value: str
    parameters: dict[str, str]

    @property
    def text(self) -> str:
        return re.sub(r"\\([\\;,nN])", lambda m: "\n" if m[1] in "nN" else m[1], self.value)


@dataclass(slots=True)
class Component:
    """A BEGIN/END block, with its properties by name and its nested components."""

    name: str
    line_number: int
    properties: dict[str, list[Property]] = field(default_factory=dict)
    children: list["Component"] = field(default_factory=list)

    def get_properties(self, name: str) -> list[Property]:
        return [candidate for candidate in self.properties.get(name, ()) if candidate.value.strip()]

    def get_property(self, name: str) -> Property | None:
        return next(iter(self.get_properties(name)), None)

    def get_text(self, name: str) -> str:
        first_property = self.get_property(name)
        return first_property.text if first_property else ""

    def get_keyword(self, name: str) -> str:
        return self.get_text(name).strip().upper()


def escape_text(text: str) -> str:
    """Escape `text` as a TEXT value. The result contains no line terminator."""
    text = re.sub(r"([\\;,])", r"\\\1", text).replace("\r\n", "\n").replace("\n", "\\n")
    return CONTROL_CHARACTERS.sub(" ", text)


def fold_line(line: str) -> str:
    """Fold `line` at character boundaries into lines of at most 75 bytes, each ending in CRLF."""
    encoded, segments = line.encode(errors="replace"), []
    start, max_bytes = 0, _MAX_LINE_BYTES
    while len(encoded) - start > max_bytes:
        end = start + max_bytes
        while encoded[end] & 0xC0 == 0x80:
            end -= 1
        segments.append(encoded[start:end])
        start, max_bytes = end, _MAX_LINE_BYTES - 1
    return b"\r\n ".join([*segments, encoded[start:]]).decode() + "\r\n"


def rejoin_split_characters(data: bytes) -> bytes:
    """Remove line folds inside a multibyte UTF-8 character, so that `data` can be decoded."""
    return re.sub(rb"\r?\n[ \t](?=[\x80-\xbf])", b"", data)


def _unfold_lines(text: str) -> Iterator[tuple[int, str]]:
    line_number, segments = 0, [""]
    for index, line in enumerate(text.split("\n"), start=1):
        if segments[-1].endswith("=") and _QUOTED_PRINTABLE.match(segments[0]):
            segments[-1:] = segments[-1][:-1], line  # a quoted-printable soft line break
        elif line[:1] in (" ", "\t") and line_number:
            segments.append(line[1:])
        elif (
            segments[0][:11].upper() == "DESCRIPTION" and line and not _CONTENT_LINE.fullmatch(line)
        ):
            segments.append(f"\\n{line}")  # an unescaped line break
        elif line.strip():
            if line_number:
                yield line_number, "".join(segments)
            line_number, segments = index, [line.lstrip()]
    yield line_number, "".join(segments)


def read_calendars(text: str) -> list[Component]:
    """Return the VCALENDAR components of `text`, whose line terminator must be LF."""
    stack = [Component("", 0)]
    for line_number, line in _unfold_lines(
        _INDENT.sub("", text) if _INDENTED_COMPONENT.search(text) else text
    ):
        match = _CONTENT_LINE.fullmatch(_UNQUOTED_ZONE.sub(r'\1"\2"', line))
        name = match[1].upper() if match else ""
        if len(stack) == 1 and name != "BEGIN":
            continue  # text outside the calendar, such as an email body
        if match is None:
            raise BadInputError(
                f"Line {line_number} is not NAME:value, nor indented to continue one: "
                f"{format_excerpt(line)}."
            )
        if name == "BEGIN":
            if len(stack) > _MAX_DEPTH:
                raise BadInputError(
                    f"Line {line_number}: components are nested over {_MAX_DEPTH} deep."
                )
            stack.append(Component(match[3].strip().upper(), line_number))
            stack[-2].children.append(stack[-1])
        elif name == "END":
            # A misspelt END closes the innermost component; an outer component's name is an error.
            if any(match[3].strip().upper() == outer.name for outer in stack[1:-1]):
                raise _make_unclosed_error(stack[-1])
            stack.pop()
        else:
            stack[-1].properties.setdefault(name, []).append(_parse_property(match, line_number))
    if len(stack) > 1:
        raise _make_unclosed_error(stack[-1])
    # Components outside any VCALENDAR are wrapped in one.
    top_level_events = [
        component for component in stack[0].children if component.name != "VCALENDAR"
    ]
    calendars = [component for component in stack[0].children if component.name == "VCALENDAR"]
    return (
        [*calendars, Component("VCALENDAR", 0, children=top_level_events)]
        if top_level_events
        else calendars
    )


def _parse_property(content: re.Match[str], line_number: int) -> Property:
    parameters = {
        key.strip().upper(): value.strip().strip('"')
        for key, value in _PARAMETER.findall(content[2])
    }
    if not _QUOTED_PRINTABLE.match(content[0]):
        return Property(content[3], parameters)
    charset = parameters.get("CHARSET", "UTF-8")
    try:
        data = quopri.decodestring(webencodings.encode(content[3], charset))
        text, _ = webencodings.decode(data, charset, errors="strict")
    except (ValueError, LookupError):
        raise BadInputError(
            f"Line {line_number} is not text in {format_excerpt(charset)}. Correct its CHARSET."
        ) from None
    return Property(text.replace("\r\n", "\n"), parameters)


def _make_unclosed_error(component: Component) -> BadInputError:
    return BadInputError(
        f"The {format_excerpt(component.name)} on line {component.line_number} has no END. "
        "The file may be truncated: export it again."
    )
