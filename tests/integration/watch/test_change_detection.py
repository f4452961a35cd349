"""Edge cases of change detection in pages, JSON and feeds."""

import json

import pytest

from rota.errors import UnavailableError
from rota.watch.feeds import read_feed
from rota.watch.options import WatchOptions
from rota.watch.pages import read_page
from tests.support.static_server import StaticServer

RSS = '<?xml version="1.0"?><rss version="2.0"><channel>{}</channel></rss>'
HIDING_RULE = ".off{display:none}"


@pytest.fixture(scope="module")
def content_reader():
    with StaticServer() as server:

        def read_body(body, content_type="text/html", reader=read_page, **options):
            return reader(server.publish(body, content_type), WatchOptions(**options))

        yield read_body


def build_page(css, head=""):
    return f'<!doctype html>{head}<style>{css}</style><p>Kettle<p id=s class="badge off">Sold out'


@pytest.mark.parametrize(
    "css",
    [
        HIDING_RULE,
        "/* } */ h1, p.off { color: red; DISPLAY : None }",
        "p{display:block} .badge{display:flex}" + HIDING_RULE,
        "#s{display:block} .off{display:none!important}",
        'a{top:0} b{content:"} i{top:0}"} @media print{a{top:0}} /* } a{ */ u{top:0}' + HIDING_RULE,
        HIDING_RULE + ".other:hover{display:block} @media print{div{display:block}}",
    ],
)
def test_style_rule_hides_element(content_reader, css):
    assert content_reader(build_page(css)) == ["Kettle"]


@pytest.mark.parametrize(
    "css",
    [
        f"@media (max-width:600px){{{HIDING_RULE}}}",
        f"/* {HIDING_RULE} */",
        f"nav{{{HIDING_RULE}}}",
        ".off::after{display:none} .off:not(:hover){display:none}",
        "body{display:none}",
        ".off{display:none;display:block}",
        HIDING_RULE + "@media (min-width:600px){.badge{display:block}}",
        HIDING_RULE + "li:hover>p{display:block}",
        HIDING_RULE + ".off.active{display:block}",
        ".off{display:none; &:target{display:block}}",
        ".off{display:none; @media screen{display:block}}",
        "#s{display:block}" + HIDING_RULE,
        ":is(#s){display:block}" + HIDING_RULE,
        "@import 'site.css';" + HIDING_RULE,
    ],
)
def test_conditionally_visible_element_is_retained(content_reader, css):
    assert content_reader(build_page(css)) == ["Kettle", "Sold out"]


def test_linked_sheet_may_override_only_normal_rules(content_reader):
    link = "<link rel=stylesheet href=site.css>"
    assert content_reader(build_page(HIDING_RULE, link)) == ["Kettle", "Sold out"]
    assert content_reader(build_page(".off{display:none !important}", link)) == ["Kettle"]


@pytest.mark.parametrize(
    "html",
    [
        '<div style="visibility:hidden"><p style="visibility:visible">b</div>',
        '<p style="display:none;display:block">b',
        '<p hidden style="display:block">b',
        f'<style>{HIDING_RULE}</style><p class=off style="display:block">b',
        f"<style media=print>{HIDING_RULE}</style><p class=off>b",
        "<x-a><template shadowrootmode=open><x-b><template shadowrootmode=open><p>b</template>",
    ],
)
def test_rendered_text_is_retained(content_reader, html):
    assert content_reader(f"<p>a</p>{html}") == ["a", "b"]


def test_self_closing_xhtml_script_preserves_following_text(content_reader):
    html = '<html><head><title/></head><body><p>a</p><script src="/a.js" /><p>b</p></body></html>'
    assert content_reader(html, "application/xhtml+xml") == ["a", "b"]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("meta[itemprop=price]", ["5.00"]),
        ("script[type*=json]", ['{"stock":', "3}"]),
        ("#quantity, img", ["7", "Map /v2.png"]),
        ("body", []),
    ],
)
def test_selected_element_without_text_prints_attributes(content_reader, selector, expected):
    html = (
        '<meta itemprop=price content=5.00><script type=application/ld+json>{"stock":\n3}</script>'
        "<p>a<input id=quantity value=7><img alt=Map src=/v2.png>"
    )
    assert content_reader(html, selectors=(selector,)) == (expected or ["a"])


def test_page_of_zero_width_characters_fails(content_reader):
    with pytest.raises(UnavailableError, match="no visible text"):
        content_reader("<title>App</title><div id=app>&#8203;</div>")


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("gb2312", "gb18030", "€5 𠀀中"),
        ("euc-jp", "euc_jis_2004", "①日本"),
        ("iso-2022-jp", "iso2022_jp_ext", "ｾｰﾙ"),
    ],
)
def test_charset_label_uses_browser_superset(content_reader, label, codec, text):
    assert content_reader(text.encode(codec), f"text/html; charset={label}") == [text]


def test_untyped_utf16_page_is_parsed(content_reader):
    assert content_reader("<!doctype html><p>a<script>x</script>".encode("utf-16"), None) == ["a"]


def test_every_prefix_of_json_served_as_text_fails(content_reader):
    body = json.dumps([{"name": "café", "open": True, "price": -1.5e30, "tags": [None]}])
    for length in range(3, len(body)):
        with pytest.raises(UnavailableError, match="cut off"):
            content_reader(body[:length], "text/plain")


@pytest.mark.parametrize("body", ['{"a":1}\r{"a":2}\r', '{\n "a": 1\n}\n{\n "a": 2\n}\n'])
def test_json_sequence_accepts_any_whitespace(content_reader, body):
    assert content_reader(body, "text/plain") == content_reader(
        '[{"a":1},{"a":2}]', "application/json"
    )


@pytest.mark.parametrize("prefix", ["Notice: x\n", "<b>Warning</b>: x\n", "<!-- a -- b -->"])
def test_truncated_feed_after_server_warning_fails(content_reader, prefix):
    feed = prefix + RSS.format("<item><title>A</title></item><item><title>B</title></item>")
    assert content_reader(feed, "text/xml", read_feed) == ["A <>", "B <>"]
    with pytest.raises(UnavailableError, match="cut off"):
        content_reader(feed[: feed.rindex("<item>")], "text/xml", read_feed)


def test_enclosure_identifies_item_without_link_or_id(content_reader):
    feed = RSS.format(
        '<item><title>News</title><enclosure url="https://example.org/2.mp3"/></item>'
    )
    assert content_reader(feed, "text/xml", read_feed) == ["News <https://example.org/2.mp3>"]


def test_change_beyond_double_precision_is_visible(content_reader):
    lines = content_reader("[1.000000000000000001, 1.000000000000000002, 1.50]", "application/json")
    assert lines[1:4] == [' "1.000000000000000001",', ' "1.000000000000000002",', " 1.5"]
