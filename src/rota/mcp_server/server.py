"""The MCP server `rota`, which provides the `schedule` tool."""

import asyncio
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from rota.errors import BadInputError, NotFoundError, RotaError
from rota.mcp_server import arguments
from rota.mcp_server.actions import ActionHandler
from rota.mcp_server.paging import MAX_RESPONSE_BYTES, paginate_response
from rota.text import truncate_to_bytes
from rota.v1.schedule_pb2_grpc import ScheduleStub

TOOL_NAME = "schedule"
_ARGUMENT_OF_FIELD = {"zone": "tz"}


def create_server(schedule: ScheduleStub) -> Server[Any]:
    handler = ActionHandler(schedule)

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        writable = await asyncio.to_thread(handler.is_writable)
        tool = types.Tool(
            name=TOOL_NAME,
            description=arguments.DESCRIPTION if writable else arguments.READ_ONLY_DESCRIPTION,
            input_schema=arguments.build_input_schema(writable=writable),
            annotations=types.ToolAnnotations(read_only_hint=not writable, open_world_hint=False),
        )
        return types.ListToolsResult(tools=[tool])

    async def call_tool(_context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name != TOOL_NAME:
                raise NotFoundError(f"There is only the tool `{TOOL_NAME}`.")
            tool_arguments = arguments.parse_arguments(call.arguments or {})
            response = await asyncio.to_thread(handler.handle, tool_arguments)
        except RotaError as error:
            field = error.field if isinstance(error, BadInputError) else ""
            prefix = f"{_ARGUMENT_OF_FIELD.get(field, field)}: " if field else ""
            return _build_tool_result(
                truncate_to_bytes(f"{prefix}{error}", MAX_RESPONSE_BYTES), is_error=True
            )
        page = paginate_response(response, tool_arguments)
        return _build_tool_result(page.json, *page.hints)

    return Server(
        "rota",
        version=version("rota"),
        instructions=arguments.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(schedule: ScheduleStub) -> None:
    server = create_server(schedule)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def _build_tool_result(*texts: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts], is_error=is_error
    )
