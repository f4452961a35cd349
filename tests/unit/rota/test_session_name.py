import pytest

from rota.session_name import SessionName


@pytest.mark.parametrize(
    ("text", "expected"),
    [("laptop/garden", ("laptop", "garden")), ("garden", (None, "garden")), ("/a", ("", "a"))],
)
def test_session_name_round_trips(text, expected):
    assert SessionName.parse(text) == expected
    assert str(SessionName(*expected)) == text


@pytest.mark.parametrize("text", ["garden", "laptop/garden"])
def test_short_and_full_name_match_session(text):
    assert SessionName.parse(text).matches("laptop", "garden")


@pytest.mark.parametrize("text", ["", "laptop", "laptop/", "/garden", "vps/garden", "Garden"])
def test_other_name_does_not_match_session(text):
    assert not SessionName.parse(text).matches("laptop", "garden")
