"""The inputs of public bug reports against other change detectors."""

import pytest

from tests.support.conformance_data import get_shared_data_path

INPUTS = get_shared_data_path("inputs/web")
CONTENT_TYPES = {
    ".html": "text/html",
    ".xml": "application/rss+xml",
    ".json": "text/plain",
    ".csv": "text/csv",
}


@pytest.fixture
def input_publisher(server):
    def publish_input(name, content_type=None):
        path = INPUTS / name
        return server.publish(path.read_bytes(), content_type or CONTENT_TYPES[path.suffix])

    return publish_input


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("meta-cp1251.html", [], ["Бассейн", "Открыто до восьми"]),
        ("utf16.html", [], ["Pool open"]),
        ("stock-a.html", [], ["Kettle", "Sold out"]),
        ("stock-b.html", [], ["Kettle", "In stock"]),
        ("hidden-a.html", [], ["Open"]),
        ("hidden-b.html", [], ["Open"]),
        ("svg-unclosed.html", [], ["Menu", "Open until eight"]),
        ("keys-a.json", [], ["{", ' "lanes": 4,', ' "open": true', "}"]),
        ("keys-b.json", [], ["{", ' "lanes": 4,', ' "open": true', "}"]),
        ("order-a.html", ["--ignore-order"], ["Baker", "Cook"]),
        ("order-b.html", ["--ignore-order"], ["Baker", "Cook"]),
        ("prices-cp1251.csv", ["--encoding", "windows-1251"], ["товар;цена", "чай;120"]),
    ],
)
def test_page_prints_expected_lines(watch, input_publisher, name, options, expected):
    assert watch.read("url", input_publisher(name), *options) == expected


def test_preformatted_line_breaks_are_preserved(watch, input_publisher):
    assert watch.read("url", input_publisher("pre.html")) == [
        "Index of /pub",
        "tool-1.0.tar.gz 03-Jan-2027 10K",
        "tool-1.1.tar.gz 05-Jan-2027 11K",
        "tool-1.2.tar.gz 06-Jan-2027 12K",
    ]


@pytest.mark.parametrize(
    ("name", "month"), [("link-a.html", "january"), ("link-b.html", "february")]
)
def test_links_option_prints_link_targets(watch, server, input_publisher, name, month):
    expected = [f"Timetable <{server.url}/files/timetable-{month}.pdf>"]
    assert watch.read("url", input_publisher(name), "--links") == expected


@pytest.mark.parametrize(
    ("name", "content_type", "expected"),
    [
        (
            "feed-cp1251.xml",
            "application/rss+xml; charset=windows-1251",
            ["Бассейн закрыт <https://example.org/1>"],
        ),
        ("untitled-a.xml", None, ["<>", "  text: Lane 2 is closed"]),
        ("untitled-b.xml", None, ["<>", "  text: The whole pool is closed"]),
        ("feed.json", "application/feed+json", ["Closed today <https://example.org/1>", "  id: 1"]),
    ],
)
def test_feed_prints_expected_lines(watch, input_publisher, name, content_type, expected):
    assert watch.read("feed", input_publisher(name, content_type)) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("empty.html", "empty"),
        ("shell.html", "no visible text"),
        ("prices-cp1251.csv", "--encoding"),
    ],
)
def test_unreadable_page_fails(watch, input_publisher, name, cause):
    assert cause in watch.read_error("url", input_publisher(name))


@pytest.mark.parametrize("kind", ["feed", "url"])
def test_truncated_feed_fails(watch, input_publisher, kind):
    assert "Notice 3" in "".join(watch.read(kind, input_publisher("whole.xml")))
    assert "cut off" in watch.read_error(kind, input_publisher("cut.xml"))
