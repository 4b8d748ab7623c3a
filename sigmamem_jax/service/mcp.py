"""A briefing as MCP tools, over standard input and output. It needs the `mcp` extra."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from sigmamem_jax import __version__
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.service.briefing_requests import OF_BRIEFING
from sigmamem_jax.service.requests import Reply

_INSTRUCTIONS = (
    "A shared briefing of facts that go stale. Before each task, call task with the items that you "
    "need and the reward of your last task. If it gives a check, look, and call report, with the "
    "new text if the fact was stale. Call touched when you change something that facts rest on."
)
_SUMMARY = "Every item with its text and state, the budget left, and the checks that wait."


def serve(call: Callable[[str, dict[str, Any]], Reply], summary: Callable[[], Reply]) -> None:
    """The budget is its owner's to set, so it is no tool."""
    tools = [
        types.Tool(name=path[1:], description=kind.__doc__, input_schema=kind.model_json_schema())
        for path, kind in OF_BRIEFING.items()
        if path != "/budget"
    ]
    tools.append(types.Tool(name="summary", description=_SUMMARY, input_schema={"type": "object"}))

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if asked.name not in (names := [tool.name for tool in tools]):
                raise InputError(f"there is no tool {excerpt(asked.name)}. Use {', '.join(names)}.")
            reply = (
                summary()
                if asked.name == "summary"
                else call(f"/{asked.name}", asked.arguments or {})
            )
        except (InputError, ConnectionError) as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=json.dumps(reply))])

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    server = Server(
        "sigmamem",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    asyncio.run(run())
