import json

import pytest
from mcp import Client, StdioServerParameters

from rota.client import connection
from rota.errors import UnavailableError
from rota.mcp_server.server import create_server
from tests.support.machine import ROTA

# From tomorrow, so that it cannot fall due during a test.
ADD_ARGUMENTS = {
    "action": "add",
    "title": "Tea",
    "when": "daily at 16:00 from tomorrow",
    "notify": "Tea.",
}


async def call_tool(client, **arguments):
    result = await client.call_tool("schedule", arguments)
    assert not result.is_error, result.content[0].text
    return json.loads(result.content[0].text)


async def call_tool_expecting_error(client, **arguments):
    result = await client.call_tool("schedule", arguments)
    assert result.is_error
    return result.content[0].text


@pytest.fixture
def stub(session_env):
    return connection.get_session_schedule_stub(session_env["ROTA_SOCKET"])


async def test_stdio_server_performs_every_action_as_session(laptop, session):
    server_parameters = StdioServerParameters(
        command=ROTA, args=["mcp", "-s", session], env=laptop.env
    )
    async with Client(server_parameters) as client:
        assert client.server_info.name == "rota"
        assert [tool.name for tool in (await client.list_tools()).tools] == ["schedule"]

        add_result = await call_tool(
            client, **ADD_ARGUMENTS, checks=["cat pot"], timeout="90s", tz=None
        )
        assert add_result["next"][0][11:16] == "16:00"
        assert "no cost" in add_result["cost"]
        edit_result = await call_tool(
            client, action="edit", routine="Tea", prompt="Brew.", max_cost=0.1
        )
        routine = await call_tool(client, action="show", routine=add_result["id"])
        assert (routine["prompt"], routine["timeout_ms"]) == ("Brew.", 90_000)
        await call_tool(client, action="undo", token=edit_result["undo"])
        assert (await call_tool(client, action="pause", routine="Tea"))["state"] == "paused"
        assert (await call_tool(client, action="resume", routine="Tea"))["state"] == "active"
        assert (await call_tool(client, action="skip", routine="Tea"))["next"][0] == add_result[
            "next"
        ][1]
        assert "Tea" in [item["title"] for item in await call_tool(client, action="today", days=4)]
        assert await call_tool(client, action="runs") == []
        history = await call_tool(client, action="history", routine="Tea")
        assert {item["author"] for item in history} == {"session"}
        assert [item["id"] for item in await call_tool(client, action="list")] == [add_result["id"]]
        await call_tool(client, action="remove", routine="Tea")
        assert await call_tool(client, action="list") == []


async def test_error_names_invalid_argument(stub):
    async with Client(create_server(stub)) as client:
        for field, value in {
            "when": "whenever",
            "tz": "Mars/Olympus",
            "timeout": "soon",
            "checks": "not a list",
            "title": "",
            "action": "explode",
        }.items():
            assert (
                await call_tool_expecting_error(client, **ADD_ARGUMENTS | {field: value})
            ).startswith(f"{field}: ")
        assert await call_tool(client, action="list", all=True) == []


async def test_tool_cannot_approve_requests(stub):
    meeting_arguments = ADD_ARGUMENTS | {"attendees": ["guest@example.org"]}
    async with Client(create_server(stub)) as client:
        pending_response = await call_tool(client, **meeting_arguments)
        assert "Nothing has changed" in " ".join(pending_response["advice"])
        await call_tool_expecting_error(
            client, action="approve", routine=pending_response["request"]
        )
        for argument in "approve", "confirmed", "yes":
            assert "no such argument" in await call_tool_expecting_error(
                client, **meeting_arguments, **{argument: True}
            )
        assert await call_tool(client, action="list") == []


async def test_read_only_session_tool_has_no_write_actions(laptop, session, stub):
    laptop.run_cli("session", "set", session, "--read-only")
    async with Client(create_server(stub)) as client:
        (tool,) = (await client.list_tools()).tools
        properties = tool.input_schema["properties"]
        assert properties["action"]["enum"] == ["list", "today", "show", "runs", "history"]
        assert "prompt" not in properties
        await call_tool_expecting_error(client, **ADD_ARGUMENTS)
        assert await call_tool(client, action="list") == []


async def test_retried_write_after_lost_response_applies_once(stub):
    original_apply, drop_flags = stub.Apply, iter([True, False, True, False])

    def apply_and_drop_response(request):
        response = original_apply(request)
        if next(drop_flags):
            raise UnavailableError("Lost on the way back.")
        return response

    stub.Apply = apply_and_drop_response
    async with Client(create_server(stub)) as client:
        await call_tool_expecting_error(client, **ADD_ARGUMENTS)
        add_result = await call_tool(client, **ADD_ARGUMENTS)
        await call_tool_expecting_error(client, action="skip", routine="Tea")
        await call_tool(client, action="skip", routine="Tea")
        (routine,) = await call_tool(client, action="list")
        assert routine["next"] == [add_result["next"][1]]


def test_mcp_outside_session_requires_session_option(offline_cli):
    assert "--session" in offline_cli("mcp", status=2).err


async def test_list_tools_does_not_wait_for_absent_toolgate(tmp_path, monkeypatch):
    monkeypatch.setattr(connection.time, "sleep", lambda _: pytest.fail("It waited."))
    async with Client(
        create_server(connection.get_session_schedule_stub(tmp_path / "absent"))
    ) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["schedule"]
