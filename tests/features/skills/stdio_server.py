"""An MCP server that needs nothing installed, since it runs in the sandbox."""

import json
import os
import sys

TOOL = {"name": "exists", "inputSchema": {"type": "object"}}

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "rig", "version": "1"}}
            answer = {"result": about | {"protocolVersion": params["protocolVersion"]}}
        case "tools/list":
            answer = {"result": {"tools": [TOOL]}}
        case "tools/call":
            found = [os.path.exists(path) for path in params["arguments"]["paths"]]
            answer = {"result": {"content": [{"type": "text", "text": str(found)}]}}
        case _:
            answer = {"error": {"code": -32601, "message": "Unknown method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
