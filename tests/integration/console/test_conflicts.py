"""A conflict between two owner devices, in the console's inbox."""

from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.support.console import EPHEMERAL_PORT_ARGS
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until


@pytest.mark.long
def test_conflict_button_restores_discarded_value(new_machine, page_factory):
    laptop = new_machine(up=[*EPHEMERAL_PORT_ARGS, "--mesh", find_free_address()]).start()
    tablet = new_machine("tablet")
    tablet.run_cli("join", stdin=laptop.run_cli("machine", "add", "tablet", "--owner").stdout)
    laptop.add_session("garden")
    laptop.add_routine("garden", "Digest", prompt="Look.")
    tablet.start()
    wait_until(lambda: tablet.run_json("list"), "the routine to replicate")
    tablet.stop()
    laptop.run_cli("edit", "Digest", "--prompt", "<b>First.</b>")
    laptop.stop()
    tablet.start().run_cli("edit", "Digest", "--prompt", "Second.", "--location", "Shed")
    laptop.start()
    wait_until(lambda: "conflict" in laptop.run_cli("inbox").stdout, "the conflict notice")

    page = page_factory(laptop)
    page.goto(urljoin(page.url, "/inbox"))
    notice = page.locator("article", has_text="Concurrent edits")
    expect(notice).to_contain_text("<b>First.</b>")
    expect(notice).to_contain_text("Second.")
    notice.get_by_role("button", name="Use the discarded values").click()
    expect(notice).to_have_count(0)
    routine = laptop.run_json("show", "Digest")
    assert (routine["prompt"], routine["location"]) == ("<b>First.</b>", "Shed")
