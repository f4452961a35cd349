"""Find the elements that a page's <style> rules hide for every viewport and pointer state."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import tinycss2
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

# The parser takes about a second for this much. Larger style sheets are not applied.
MAX_STYLE_CHARS = 1_000_000
_SCREEN_MEDIA = ("", "all", "screen")
_UNKNOWN_SPECIFICITY = (MAX_STYLE_CHARS, 0, 0)
# Most rules have no effect on display, and removing them is far faster than parsing them.
# A match has no quote, slash or escape, so it cannot cross the end of a string or a comment.
_IRRELEVANT_RULE = re.compile(
    r"""(?<=[{}])[^{};"'/\\]*+\{(?![^{}]*?(?:display|all\s*:))[^{}"'/\\]*+\}""", re.IGNORECASE
)


class _StyleRule(NamedTuple):
    priority: tuple[bool, tuple[int, int, int], int]  # !important, specificity, source order
    selector: str
    subject: frozenset[str]  # the tag, `#id` and `.class` names in the last compound selector


def find_hidden_elements(document: LexborHTMLParser) -> list[LexborNode]:
    """Return the elements that have `display: none` and that no other rule could show."""
    if sum(len(style.text()) for style in document.css("style")) > MAX_STYLE_CHARS:
        return []
    hiding_rules: list[_StyleRule] = []
    showing_rules: list[_StyleRule] = []
    for hides, rule in _parse_rules(document):
        (hiding_rules if hides else showing_rules).append(rule)
    if _has_unread_sheet(document):
        showing_rules.append(_StyleRule((False, _UNKNOWN_SPECIFICITY, 0), "*", frozenset()))

    @cache
    def is_overridable(hiding_rule: _StyleRule, names: frozenset[str]) -> bool:
        # A shared class or id suggests a state that a script sets, as in .tab and .tab.active.
        shared = {name for name in hiding_rule.subject if name[0] in ".#"}
        return any(
            rule.priority > hiding_rule.priority
            and (rule.subject <= names or rule.subject & shared)
            for rule in showing_rules
        )

    hidden = []
    for rule in hiding_rules:
        with suppress(SelectolaxError):
            hidden += [
                element
                for element in document.css(rule.selector)
                # Pages hide these only until a script has run.
                if element.tag not in ("html", "body", "main")
                and (rule.priority[0] or "display" not in element.attrs.sget("style").lower())
                and not is_overridable(rule, _get_names(element))
            ]
    return hidden


def _has_unread_sheet(document: LexborHTMLParser) -> bool:
    return document.css_first("link[rel~=stylesheet i]") is not None or any(
        marker in element.text().lower()
        for element in document.css("style, noscript")
        for marker in ("@import", "<style", "stylesheet")
    )


def _get_names(element: LexborNode) -> frozenset[str]:
    classes = (f".{name}" for name in element.attrs.sget("class").split())
    names = element.tag or "", f"#{element.attrs.sget('id')}", *classes
    return frozenset(map(str.lower, names))


def _parse_rules(document: LexborHTMLParser) -> Iterator[tuple[bool, _StyleRule]]:
    """Yield whether each rule hides, for the rules that always hide and those that may show."""
    for order, (prelude, declaration, is_conditional) in enumerate(_find_declarations(document)):
        hides = tinycss2.serialize(declaration.value).strip().lower() == "none"
        for is_comma, group in groupby(prelude, lambda token: token == ","):
            tokens = list(group)
            selector = tinycss2.serialize(tokens).strip()
            if is_comma or (hides and (is_conditional or ":" in tokens)):
                continue
            priority = declaration.important, _compute_specificity(tokens), order
            yield hides, _StyleRule(priority, selector, _get_subject(tokens))


def _find_declarations(document: LexborHTMLParser) -> Iterator[tuple[Sequence[Any], Any, bool]]:
    """Yield each `display` declaration, its selectors, and whether it applies conditionally."""
    stack: list[tuple[Any, Sequence[Any], bool]] = []
    for style in reversed(document.css("style")):
        is_conditional = style.attrs.sget("media").strip().lower() not in _SCREEN_MEDIA
        css = _IRRELEVANT_RULE.sub("", style.text())
        rules = tinycss2.parse_stylesheet(css, skip_comments=True, skip_whitespace=True)
        stack += [(rule, (), is_conditional) for rule in reversed(rules)]
    while stack:
        node, prelude, is_conditional = stack.pop()
        if node.type == "declaration" and node.lower_name in ("display", "all"):
            yield prelude, node, is_conditional
        elif node.type in ("at-rule", "qualified-rule") and node.content:
            is_conditional = is_conditional or bool(prelude) or node.type == "at-rule"
            if node.type == "qualified-rule":
                prelude = _mark_as_nested(node.prelude) if prelude else node.prelude
            children = tinycss2.parse_blocks_contents(node.content, skip_whitespace=True)
            stack += [(child, prelude, is_conditional) for child in reversed(children)]


def _mark_as_nested(prelude: Sequence[Any]) -> list[Any]:
    """Add the implicit `&` to each selector in `prelude`."""
    marker: list[Any] = tinycss2.parse_component_value_list("& ")
    return marker + [
        output_token
        for token in prelude
        for output_token in ([token, *marker] if token == "," else [token])
    ]


def _compute_specificity(tokens: Sequence[Any]) -> tuple[int, int, int]:
    """Return an upper bound, which is exact for a selector without pseudo-classes."""
    if "&" in tokens or any(token.type == "function" for token in tokens):
        return _UNKNOWN_SPECIFICITY
    types = [token.type for token in tokens]
    class_count = tokens.count(".") + tokens.count(":")
    tag_count = max(types.count("ident") - class_count, 0)
    return types.count("hash"), class_count + types.count("[] block"), tag_count


def _get_subject(tokens: Sequence[Any]) -> frozenset[str]:
    names: set[str] = set()
    previous: Any = " "
    for token in tokens:
        if token.type == "whitespace" or token in (">", "+", "~"):
            previous = " "
            continue
        if previous == " ":
            names = set()
        if token.type == "hash":
            names.add(f"#{token.value.lower()}")
        elif token.type == "ident" and previous != ":":
            names.add(f".{token.lower_value}" if previous == "." else token.lower_value)
        previous = token
    return frozenset(names)
