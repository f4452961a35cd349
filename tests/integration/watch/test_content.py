"""Text extraction from pages, JSON and feeds. The parsers run in this process, for speed."""

import json

import pytest
import webencodings
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.errors import RotaError
from rota.watch.feeds import read_feed
from rota.watch.options import WatchOptions
from rota.watch.pages import read_page
from tests.support.static_server import StaticServer

PROPERTY_SETTINGS = settings(max_examples=60, deadline=None, derandomize=True)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=10,
)
RSS = '<?xml version="1.0"?><rss version="2.0"><channel>{}</channel></rss>'
ITEM = "<item><title>{}</title><link>https://example.org/</link>{}</item>"


@pytest.fixture(scope="module")
def content_reader():
    with StaticServer() as server:

        def read_body(body, content_type="text/html", reader=read_page, **options):
            return reader(server.publish(body, content_type), WatchOptions(**options))

        yield read_body


def test_every_browser_label_is_decoded(content_reader):
    for label, name in webencodings.LABELS.items():
        if name in ("replacement", "x-user-defined"):
            continue
        codec = webencodings.lookup(label).codec_info.name
        text = "€éžЖΩשع ก日한".encode(codec, "ignore").decode(codec).strip()
        body = f"<p>{text}".encode(codec)
        assert content_reader(body, f'Text/HTML; Charset="{label.upper()}"') == [text], label
        if not name.startswith("utf-16"):
            assert content_reader(f"<meta charset={label}>".encode() + body) == [text], label


@pytest.mark.parametrize(
    ("body", "content_type", "options"),
    [
        ("<p>Чай".encode("utf-8-sig"), "text/html; charset=koi8-r", {}),
        ("<meta charset=utf-8>Чай".encode("koi8-r"), "text/html; charset=koi8-r", {}),
        ("<meta charset=koi8-r>Чай".encode("koi8-r"), "text/html; charset=none", {}),
        ("<meta charset=utf-16>Чай".encode(), "text/html", {}),
        (f"<!--{'x' * 2000}--><meta charset=koi8-r>Чай".encode("koi8-r"), "text/html", {}),
        (
            '<META HTTP-EQUIV=Content-Type CONTENT="text/html; CHARSET=KOI8-R">Чай'.encode(
                "koi8-r"
            ),
            "text/html",
            {},
        ),
        ('<?xml version="1.0" encoding="koi8-r"?><p>Чай'.encode("koi8-r"), "text/html", {}),
        ("Чай".encode("cp855"), "text/plain; charset=utf-8", {"encoding": "cp855"}),
        ("<!DOCTYPE html><p>Чай".encode(), None, {}),
    ],
)
def test_encoding_follows_browser_precedence(content_reader, body, content_type, options):
    assert content_reader(body, content_type, **options) == ["Чай"]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('a<p style="color:red; DISPLAY : None !important">x<b hidden>y</b></p>', ["a"]),
        ('a<p style="visibility:hidden">x</p><dialog>y</dialog><dialog open>b', ["a", "b"]),
        ("a<p hidden=until-found>b</p><template>x</template><iframe>y</iframe>", ["a", "b"]),
        ("<input type=SUBMIT value=Buy><input type=hidden value=x><input value=y>", ["Buy"]),
        ("<input type=image alt=Go><input type=submit value=x hidden><button>b", ["Go", "b"]),
        ("<select><optgroup label=S><option>1<option label=2>x</select>", ["S", "1", "2"]),
        ("<svg><title>x</title><style>y</style><text>95%</text></svg>", ["95%"]),
        ('<div style="white-space: pre-wrap">a\r\n<b>b\nc</b></div>d\ne', ["a", "b", "c", "d e"]),
        ("<p>$<!-- -->5<table><tr><td>a<td>b", ["$5", "a", "b"]),
        ("<p>a <svg><title>x</title><path/></svg> b", ["a b"]),
        ("<div>" * 3000 + "a", ["a"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_page_output_contains_only_visible_text(content_reader, html, expected):
    assert content_reader(html) == expected


def test_selector_counts_hidden_siblings_and_prints_each_element_once(content_reader):
    html = "<ul><li hidden>x<li>a <b>b</b><li>c</ul><p id=alerts></p>"
    assert content_reader(html, selectors=("li:nth-child(2)", "b", "[hidden]")) == ["a b"]
    assert content_reader(html, selectors=("#alerts",)) == []


def test_ignore_pattern_omits_timestamp_line(content_reader):
    assert content_reader("<p>Open<p>Updated 12:01", ignore_patterns=(r"\d\d:\d\d",)) == ["Open"]


def test_links_resolve_against_base(content_reader):
    html = '<base href="https://example.org/a/"><a href="b">B</a><a href="//[">C</a>'
    assert content_reader(html, links=True) == ["B <https://example.org/a/b>C <//[>"]


def test_ignore_order_preserves_row_grouping(content_reader):
    def read_rows(*rows):
        html = "<table>" + "".join(f"<tr><td>{name}<td>{price}" for name, price in rows)
        return content_reader(html, selectors=("tr",), ignore_order=True)

    assert read_rows("a1", "b2") == read_rows("b2", "a1") != read_rows("a2", "b1")


@pytest.mark.parametrize("content_type", ["application/x-ndjson", "application/json", "text/plain"])
def test_newline_delimited_json_parses_as_array(content_reader, content_type):
    body = '{"b": 1, "a": 2}\r\n\r\n{"a": 3}\r\n'
    assert content_reader(body, content_type, json_path="[].a") == ["[", " 2,", " 3", "]"]
    assert content_reader(body, content_type) == content_reader(
        '{"a":2,"b":1}\n{"a":3}', content_type
    )


def test_plain_text_with_leading_bracket_is_not_parsed_as_json(content_reader):
    assert content_reader("[INFO] up\r\n[INFO] down", "text/plain") == ["[INFO] up", "[INFO] down"]


@PROPERTY_SETTINGS
@given(
    st.lists(JSON_VALUES, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    st.sampled_from(["application/json; charset=latin1", "text/html", "binary/octet-stream", None]),
    st.sampled_from([None, 2, "\t"]),
)
def test_json_output_is_independent_of_serialization(
    content_reader, values, encoding, content_type, indent
):
    body = json.dumps(values, indent=indent, ensure_ascii=False).encode(encoding)
    assert json.loads("\n".join(content_reader(body, content_type))) == values
    expected = content_reader(json.dumps(values[::-1], sort_keys=True), ignore_order=True)
    assert content_reader(body, content_type, ignore_order=True) == expected


@PROPERTY_SETTINGS
@given(
    st.lists(
        st.sampled_from(
            [
                *("<p>", "</p>", "<pre>", "<svg>", "<table>", "<td>", "<select>", "<frameset>"),
                *("<b hidden>", "<html hidden>", "<body hidden>", "<template>", "<a href=x>"),
                *("<input type=submit value=v>", "<option label=l>", "text", "\n", "\0", "&#0;"),
            ]
        )
    ),
    st.sampled_from([(), ("*",), ("p",)]),
)
def test_arbitrary_markup_returns_lines_or_raises_rota_error(content_reader, fragments, selectors):
    try:
        lines = content_reader("".join(fragments), links=True, selectors=selectors)
    except RotaError:
        return
    assert all(line and line.isprintable() for line in lines)


@pytest.mark.parametrize(
    ("body", "content_type", "options", "cause"),
    [
        ("<title>App</title><noscript>Enable JavaScript</noscript>", "text/html", {}, "visible"),
        ("<p>a".encode("utf-16-le"), "text/html", {}, "--encoding"),
        ("<p>" * 1_000_001, "text/html", {}, "1,000,001 tags"),
        ("a", "text/plain", {"encoding": "zlib"}, "'zlib' is not an encoding"),
        ("<p>a", "text/html", {"selectors": ("#price",)}, "No element matches"),
        ("<p>a", "text/html", {"selectors": ("p[",)}, "not a CSS selector"),
        ("<p>a", "text/html", {"ignore_patterns": ("(",)}, "not a regular expression"),
        ("<p>a", "text/html", {"ignore_patterns": ("x|",)}, "matches every line"),
        ("<p>a", "text/html", {"json_path": "a"}, "not valid JSON"),
        ('{"a": 1', "application/json", {}, "not valid JSON"),
        ('{"a": 1}\n{"a"', "application/x-ndjson", {}, "not valid JSON"),
        ("[" * 100_000, "application/json", {}, "not valid JSON"),
        ('{"a": 1}', "application/json", {"json_path": "b"}, "no value at 'b'"),
        ('{"a": 1}', "application/json", {"json_path": "$.a"}, "not JMESPath"),
        ('{"a": 1}', "application/json", {"json_path": "sort(a)"}, "wrong type"),
        ('{"a": 1}', "application/json", {"selectors": ("p",)}, "No element matches"),
        ('{"items": []}', "application/json", {"reader": read_feed}, "not an RSS"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_message_contains_cause(content_reader, body, content_type, options, cause):
    with pytest.raises(RotaError, match=cause):
        content_reader(body, content_type, **options)


def test_feed_output_includes_item_id(content_reader):
    details = '<guid isPermaLink="false">{}</guid><description>&lt;p>Lane {}</description>'
    for number in 1, 2:
        feed = RSS.format(ITEM.format("Status", details.format(f"n{number}", number)))
        assert content_reader(feed, "text/xml", read_feed) == [
            "Status <https://example.org/>",
            f"  id: n{number}",
            f"  text: Lane {number}",
        ]


def test_change_in_truncated_item_text_is_detected(content_reader):
    first, second = (
        content_reader(
            RSS.format(f"<item><description>{'a ' * 500}{end}</description></item>"), "", read_feed
        )
        for end in "xy"
    )
    assert first != second
    assert len(first[1]) < 330


def test_ignored_heading_omits_whole_item(content_reader):
    items = (ITEM.format(title, "<description>text</description>") for title in ("Ad", "News"))
    feed = RSS.format("".join(items))
    expected = ["News <https://example.org/>", "  text: text"]
    assert content_reader(feed, "text/xml", read_feed, ignore_patterns=("^Ad",)) == expected
    assert (
        content_reader(feed, "text/xml", read_feed, ignore_patterns=("^Ad", "^ +text:"))
        == expected[:1]
    )


@pytest.mark.parametrize("title", ["Q and A", "Q & A"])
def test_every_feed_prefix_is_rejected(content_reader, title):
    feed = "\n" + RSS.format(ITEM.format(title, "<description><![CDATA[a]]></description>"))
    assert content_reader(feed, "text/xml", read_feed)[0] == f"{title} <https://example.org/>"
    for length in range(len(feed) - 1):
        with pytest.raises(RotaError):
            content_reader(feed[:length], "text/xml", read_feed)
