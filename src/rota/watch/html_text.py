"""Extract the visible text of an HTML document, one line per block element."""

import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from rota.errors import BadInputError, LimitError, NotFoundError, UnavailableError
from rota.text import format_excerpt
from rota.watch.charsets import decode_body
from rota.watch.download import Response, parse_charset
from rota.watch.options import WatchOptions

# An element takes hundreds of bytes of memory, so the download limit alone would allow gigabytes.
MAX_TAGS = 1_000_000
# Browsers honour a <meta> anywhere in <head>, which inline scripts can make long.
_META_SCAN_BYTES = 64 * 1024
# An HTML5 parser leaves no NUL in text, so it can mark line breaks.
_LINE_BREAK = "\0"
# Any other element starts a line. Changing this list changes stored baselines.
_INLINE_TAGS = {
    "a",
    "abbr",
    "b",
    "code",
    "em",
    "i",
    "mark",
    "small",
    "span",
    "strong",
    "sub",
    "sup",
}
_UNRENDERED_TAGS = {
    *("script", "style", "noscript", "template", "iframe", "noembed", "noframes"),
    *("datalist", "rp", "desc", "defs", "metadata", "symbol"),
}
_CONTROL_TAGS = {"input", "optgroup", "option"}
_HIDDEN = "[hidden]:not([hidden=until-found i], [style*=display i]), dialog:not([open]), svg title"
_SVG_TEXT = "text, foreignObject"
_VISIBILITY_DECLARATION = re.compile(r"(?:^|;)\s*+(display|visibility)\s*+:\s*+([\w-]++)\s*+(!?)")
_DISPLAY_NONE = re.compile(r"display\s*+:\s*+none", re.IGNORECASE)
# In XHTML these are empty elements. An HTML parser would read the rest of the page as their text.
_SELF_CLOSING_TAG = re.compile(r"<(script|style|title|textarea|iframe|noscript)(\s[^<>]*)?/>")
_MAX_SHADOW_DEPTH = 16
_DATA_ELEMENTS = "script, meta, link, img, input, iframe, progress, meter"
_DATA_ATTRIBUTES = ("content", "value", "alt", "href", "src")
_PREFORMATTED_TAGS = {"pre", "textarea", "listing", "xmp", "plaintext"}
_PREFORMATTED_STYLE = re.compile(r"white-space\s*:\s*(?:pre|break-spaces)", re.IGNORECASE)
# A text field's value is not a label, and is often a token that differs on every request.
_LABEL_ATTRIBUTES = {"submit": "value", "button": "value", "reset": "value", "image": "alt"}
_VISIBLE_CHARACTER = re.compile(r"[^\s\0\u200b-\u200d\ufeff]")
_SELECTED_ATTRIBUTE = "data-rota-selected"


def extract_page_records(response: Response, options: WatchOptions) -> list[list[str]]:
    """Return the lines of each element that `options.selectors` match, or of the whole page."""
    text = decode_body(response, options.encoding, _find_meta_charset(response.body))
    if response.media_type == "application/xhtml+xml":
        text = _SELF_CLOSING_TAG.sub(r"<\1\2></\1>", text)
    document = _parse_html(text)
    hidden = _find_hidden_by_rules(document)
    _expand_shadow_roots(document)
    # Match first: selectors such as :nth-child count hidden elements too.
    for selector in options.selectors:
        _mark_matches(document, selector)
    if options.links:
        _insert_link_targets(document, response.url)
    if options.selectors:
        _expose_selected_data(document)
    _render_document(document, hidden)
    if not document.body or not _VISIBLE_CHARACTER.search(document.body.text()):
        raise UnavailableError(
            "The page has no visible text. If JavaScript renders it, watch the JSON or the feed "
            "that it loads."
        )
    outermost = f"[{_SELECTED_ATTRIBUTE}]:not([{_SELECTED_ATTRIBUTE}] *)"
    elements = document.css(outermost) if options.selectors else [document.root or document.body]
    return [_split_lines(element.text()) for element in elements]


def extract_fragment_text(html: str) -> str:
    """Return the visible text of `html` on one line."""
    document = _parse_html(html)
    _render_document(document)
    return " ".join(_split_lines(document.text()))


def check_selector_syntax(selector: str) -> None:
    _select_elements(LexborHTMLParser(""), selector)


def _parse_html(html: str) -> LexborHTMLParser:
    if (tag_count := html.count("<")) > MAX_TAGS:
        raise LimitError(f"The page has {tag_count:,} tags; the limit is {MAX_TAGS:,}.")
    return LexborHTMLParser(html, scripting=True)


def _find_meta_charset(body: bytes) -> str:
    # The parser's own detection stops at 1,024 bytes, and does not report whether it found a label.
    head = LexborHTMLParser(body[:_META_SCAN_BYTES])
    meta = head.css_first("meta[charset], meta[http-equiv=content-type i][content*=charset i]")
    if meta is None:
        return ""
    return meta.attrs.sget("charset") or parse_charset(meta.attrs.sget("content"))


def _find_hidden_by_rules(document: LexborHTMLParser) -> list[LexborNode]:
    if not any(_DISPLAY_NONE.search(style.text()) for style in document.css("style")):
        return []
    from rota.watch.style_sheets import find_hidden_elements

    return find_hidden_elements(document)


def _expand_shadow_roots(document: LexborHTMLParser) -> None:
    """Replace each declarative shadow root, which a browser renders, with its content."""
    for _ in range(_MAX_SHADOW_DEPTH):
        if not (templates := document.css("template[shadowrootmode]")):
            return
        for template in templates:
            # The parser gives a template no inner_html.
            content = (template.html or "").partition(">")[2].removesuffix("</template>")
            _replace_with_html(template, content)


def _replace_with_html(element: LexborNode, html: str) -> LexborNode:
    """Replace `element` with a <div> that contains `html`, and return the <div>."""
    element.insert_before(element.parser.create_node("div"))
    inserted = element.prev
    assert inserted is not None
    inserted.inner_html = html
    element.decompose(recursive=False)
    return inserted


def _expose_selected_data(document: LexborHTMLParser) -> None:
    """Replace selected data elements, such as <meta>, with their content or attribute values."""
    for element in document.css(f":is({_DATA_ELEMENTS})[{_SELECTED_ATTRIBUTE}]"):
        attributes = element.attributes
        text = element.text() or " ".join(attributes.get(name) or "" for name in _DATA_ATTRIBUTES)
        replacement = _replace_with_html(element, "")
        for name in attributes.keys() & {_SELECTED_ATTRIBUTE, "hidden", "style"}:
            replacement.attrs[name] = attributes[name] or ""
        replacement.insert_child(text.replace("\n", _LINE_BREAK))


def _select_elements(document: LexborHTMLParser, selector: str) -> list[LexborNode]:
    try:
        return document.css(selector)
    except SelectolaxError:
        raise BadInputError(
            f"{format_excerpt(selector)} is not a CSS selector.", field="selector"
        ) from None


def _mark_matches(document: LexborHTMLParser, selector: str) -> None:
    if not (matches := _select_elements(document, selector)):
        raise NotFoundError(
            f"No element matches the selector {format_excerpt(selector)}. To watch an element that "
            "appears and disappears, select its parent."
        )
    for element in matches:
        element.attrs[_SELECTED_ATTRIBUTE] = ""


def _insert_link_targets(document: LexborHTMLParser, url: str) -> None:
    if base := document.css_first("base[href]"):
        url = _resolve_url(url, base.attrs.sget("href"))
    for link in document.css("a[href], area[href]"):
        link.insert_child(f" <{_resolve_url(url, link.attrs.sget('href'))}>")


def _resolve_url(base_url: str, reference: str) -> str:
    with suppress(ValueError):
        return urljoin(base_url, reference.strip())
    return reference


def _render_document(
    document: LexborHTMLParser, hidden_by_rules: Sequence[LexborNode] = ()
) -> None:
    """Insert line breaks and labels as text nodes, and remove what is hidden."""
    hidden = [*hidden_by_rules]
    for element in document.css("*")[1:]:
        if (tag := element.tag) in _INLINE_TAGS:
            continue
        # An icon does not break its line.
        if tag in _UNRENDERED_TAGS or (tag == "svg" and not element.css_first(_SVG_TEXT)):
            hidden.append(element)
            continue
        element.insert_before(_LINE_BREAK)
        element.insert_after(_LINE_BREAK)
        if tag in _PREFORMATTED_TAGS:
            _preserve_line_breaks(element)
        elif tag in _CONTROL_TAGS:
            _insert_label(element)
    for element in document.css("[style]"):
        style = element.attrs.sget("style")
        if _is_hidden_inline(element, style):
            hidden.append(element)
        elif _PREFORMATTED_STYLE.search(style):
            _preserve_line_breaks(element)
    for element in hidden + document.css(_HIDDEN):
        # The root cannot be removed.
        for node in list(element.iter()) if element.tag == "html" else [element]:
            node.decompose(recursive=False)


def _is_hidden_inline(element: LexborNode, style: str) -> bool:
    # The last declaration wins, and a stable sort puts the important ones last.
    declarations = sorted(
        _VISIBILITY_DECLARATION.findall(style.lower()), key=lambda declaration: declaration[2]
    )
    values = {name: value for name, value, _ in declarations}
    if values.get("visibility") in ("hidden", "collapse"):
        # Unlike display, visibility can be restored by a descendant.
        return values.get("display") == "none" or not element.css_first("[style*=visible i]")
    return values.get("display") == "none"


def _insert_label(control: LexborNode) -> None:
    if control.tag == "input":
        if attribute := _LABEL_ATTRIBUTES.get(control.attrs.sget("type").lower()):
            control.insert_child(control.attrs.sget(attribute))
    elif label := control.attrs.sget("label"):
        if control.tag == "option":
            control.inner_html = ""
        control.insert_before(label)


def _preserve_line_breaks(element: LexborNode) -> None:
    for node in list(element.traverse(include_text=True)):
        if "\n" in (text := node.text_content or ""):
            node.replace_with(text.replace("\n", _LINE_BREAK))


def _split_lines(text: str) -> list[str]:
    return [line for block in text.split(_LINE_BREAK) if (line := " ".join(block.split()))]
