"""Watch options from `--watch` and from the MCP tool apply to a check in a bwrap cage."""

import json

import pytest
from mcp import Client, StdioServerParameters

from tests.support.machine import DAILY, ROTA
from tests.support.programs import require_program

TOKEN = "dummy-7be21a90"


def publish_watches(server):
    def respond_if_authorized(headers):
        status = 200 if headers["Authorization"] == f"Bearer {TOKEN}" else 401
        return status, {}, '{"time": 1, "lanes": ["west", "east"]}'

    page = "<p>Advert<ul id=a><li>Чай<li>At 12:01<li><a href=/menu>Menu</a></ul>".encode("cp1251")
    feed = (
        '<rss version="2.0"><item><title>Ad</title></item><item><title>Ferry</title></item></rss>'
    )
    return [
        rf"{server.publish(page)} --selector 'ul#a li' --ignore ^At.\d --links --ignore-order "
        "--encoding=cp1251",
        f"url:{server.publish(respond_if_authorized)} --json-path lanes --ignore-order "
        '--header "Authorization: Bearer {API_TOKEN}"',
        f"feed:{server.publish(feed)} --ignore ^Ad",
    ]


async def add_routine_through_mcp(machine, session, watches):
    program = StdioServerParameters(command=ROTA, args=["mcp", "-s", session], env=machine.env)
    routine = {"title": "Pool", "when": DAILY, "run": "cat > diff", "watch": watches}
    async with Client(program) as client:
        result = await client.call_tool("schedule", {"action": "add", **routine})
    assert not result.is_error, result.content[0].text


@pytest.mark.parametrize("interface", ["cli", "mcp"])
async def test_watch_options_apply_in_caged_check(shared_machine, server, interface):
    require_program("bwrap")
    directory = shared_machine.add_session(interface, cage="bwrap", secrets={"API_TOKEN": TOKEN})
    watches = publish_watches(server)
    if interface == "mcp":
        await add_routine_through_mcp(shared_machine, interface, watches)
    else:
        options = [f"--watch={watch}" for watch in watches]
        shared_machine.run_cli(
            "add", "Pool", "-s", interface, "--when", DAILY, "--run", "cat > diff", *options
        )

    runs = [shared_machine.run_now("Pool", session=interface).run for _ in range(2)]
    assert [run.outcome for run in runs] == ["ok", "unchanged"], runs
    diff = (directory / "diff").read_text()
    assert [line[1:] for line in diff.splitlines() if not line.startswith("+$")] == [
        *(f"Menu <{server.url}/menu>", "Чай"),
        *("[", ' "east",', ' "west"', "]"),
        "Ferry <>",
    ]
    routine = json.dumps(shared_machine.run_json("show", "Pool", "-s", interface))
    assert "{API_TOKEN}" in routine
    assert TOKEN not in routine + diff + shared_machine.read_log()
