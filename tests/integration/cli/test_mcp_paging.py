"""Every schedule tool response is bounded, and names the arguments that fetch the next page."""

import json
import os
import re

import pytest
from mcp import Client

from rota.mcp_server.server import create_server
from rota.v1.schedule_pb2 import ApplyRequest

MAX_BYTES = 24_500


@pytest.fixture(scope="module")
def server(shared_machine):
    machine = shared_machine
    machine.add_session("paged")
    routine = machine.add_routine("paged", "Edited", prompt="Start.")
    for index in range(200):
        change = {"session": "paged", "routine": routine, "put": {"prompt": f"{index} " * 600}}
        request = ApplyRequest(request_id=os.urandom(16).hex(), changes=[change], confirmed=True)
        machine.schedule.Apply(request)
    for index in range(120):
        machine.add_routine("paged", f"Reminder {index}", notify="Tea.")
    verbose_routine_id = machine.add_routine("paged", "Verbose", run="seq 9000")
    for _ in range(3):
        machine.run_now(verbose_routine_id)
    return create_server(machine.as_session("paged"))


async def fetch_pages(server, cursor, **arguments):
    """Return all pages, advancing the argument named `cursor` as each response's hint says."""
    pages = []
    async with Client(server) as client:
        while True:
            texts = [
                content.text for content in (await client.call_tool("schedule", arguments)).content
            ]
            assert len("".join(texts).encode()) <= MAX_BYTES
            pages.append(json.loads(texts[0]))
            if not (match := re.search(rf" {cursor}=(\d+)", " ".join(texts[1:]))):
                return pages
            arguments[cursor] = int(match[1])


async def test_history_pages_cover_every_edit_and_respect_limit(server):
    pages = await fetch_pages(server, "offset", action="history", routine="Edited", limit=4)
    assert {len(page) for page in pages[:-1]} == {4}
    assert pages[0][-1]["differences"][0]["after"].startswith("199 ")
    assert len({revision["version"] for page in pages for revision in page}) == 201


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [({"action": "list"}, 122), ({"action": "today", "days": 3}, 244)],
)
async def test_long_lists_are_paged(server, arguments, expected_count):
    pages = await fetch_pages(server, "offset", **arguments)
    assert len(pages) > 1
    assert len({json.dumps(item) for page in pages for item in page}) >= expected_count


async def test_long_reply_is_readable_in_pages(server):
    pages = await fetch_pages(server, "offset", action="runs", routine="Verbose", limit=2)
    assert [len(page) for page in pages] == [2, 1]
    pages = await fetch_pages(server, "text_offset", action="runs", run_id=pages[0][0]["id"])
    assert "".join(run["reply"] for [run] in pages).split() == [
        str(number) for number in range(1, 9001)
    ]
