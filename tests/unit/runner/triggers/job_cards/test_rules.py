"""Front matter parsing accepts arbitrary text, because job cards are untrusted input."""

from hypothesis import given
from hypothesis import strategies as st

from rota_runner.triggers.job_cards.rules import should_card_wake

FRAGMENTS = [
    "---",
    "\n",
    "\r\n",
    " ",
    "\t",
    "#",
    "priority:",
    "low",
    "connector:",
    "null",
    '"',
    "\0",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=40).map("".join)


@given(TEXTS)
def test_card_body_does_not_affect_wake_decision(body):
    assert should_card_wake(f"---\ntitle: Sow\n---\n{body}")
    assert not should_card_wake(f"---\npriority: low\n---\n{body}")


@given(TEXTS)
def test_card_wakes_unless_priority_or_connector_is_set(text):
    card = f"---\n{text}"
    assert should_card_wake(card) or "priority:" in card or "connector:" in card
