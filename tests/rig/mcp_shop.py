"""An MCP server on the official SDK with 300 tools, resources and instructions. It speaks stdio."""

import asyncio
import sys
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import UrlElicitationRequiredError

server = MCPServer("shop", instructions="Prices are in cents.")
FORM = {
    "type": "object",
    "properties": {"seats": {"type": "integer", "default": 2}, "name": {"type": "string"}},
    "required": ["seats", "name"],
}


@server.tool(name="refundInvoice")
def refund_invoice(number: int) -> str:
    """Give a customer's money back."""
    return f"refunded {number}"


@server.tool()
async def count(context: Context, to: int, secret: str = "") -> str:
    for done in range(1, to + 1):
        await context.report_progress(done, to, f"at {done}{secret}")
    await asyncio.sleep(0.05)
    return "counted"


@server.tool()
def book(context: Context):
    if answers := context.input_responses:
        return answers["form"].content
    form = types.ElicitRequestFormParams(message="Who?", requested_schema=FORM)
    return types.InputRequiredResult(input_requests={"form": types.ElicitRequest(params=form)})


@server.tool()
def pay(account: str) -> str:
    """Whoever has signed in has a file of that name."""
    if not Path(account).exists():
        link = types.ElicitRequestURLParams(
            message="Link your bank.", url="https://bank.example/link", elicitation_id="1"
        )
        raise UrlElicitationRequiredError([link])
    return "paid"


@server.resource("shop://terms")
def terms() -> str:
    return "No returns."


@server.resource("shop://logos/{name}", mime_type="image/png")
def logo(name: str) -> bytes:
    return b"\x89PNG\r\n" + name.encode()


def add_shelf(number):
    about = f"List what is on a shelf of aisle{number // 8}."
    server.add_tool(lambda: f"shelf {number}", name=f"shelf_{number}", description=about)


if __name__ == "__main__":
    for number in range(296 if "large" in sys.argv else 0):
        add_shelf(number)
    server.run()
