"""A role's actions as the tools of an MCP server, on standard input and output."""

import signal

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from ade.errors import AdeError
from ade.interrupts import fatal
from ade.research.outside import RemoteActionApi
from ade.roles.prompting.schemas import reply_text

BRIEF = "read_brief"


def serve(api: RemoteActionApi) -> None:
    briefing = api.briefing()
    # Many clients never show a server's instructions to their model, so they are a tool as well.
    tools = [
        types.Tool(
            name=BRIEF, description="Read your brief and the rules. Do this first.", input_schema={"type": "object"}
        ),
        *(
            types.Tool(name=each.name, description=each.description, input_schema=each.parameters)
            for each in briefing.actions
        ),
    ]

    async def list_tools(
        _: ServerRequestContext[object], __: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: ServerRequestContext[object], call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name == BRIEF:
            return types.CallToolResult(content=[types.TextContent(text=briefing.instructions)])
        try:
            reply = await anyio.to_thread.run_sync(api.act, call.name, call.arguments or {}, abandon_on_cancel=True)
        except AdeError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=reply_text(reply))],
            structured_content=reply.model_dump(mode="json"),
            is_error=not reply.ok,
        )

    async def run() -> None:
        server: Server[object] = Server(
            "ade", instructions=briefing.instructions, on_list_tools=list_tools, on_call_tool=call_tool
        )
        async with stdio_server() as (requests, replies):
            await server.run(requests, replies, server.create_initialization_options())

    # After a `KeyboardInterrupt` the SDK waits for its next line of input. The Run holds all state, so end at once.
    with fatal(signal.SIGINT):
        anyio.run(run)
