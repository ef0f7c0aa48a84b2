"""What Perdure is measured against: it sends one SSE frame per token, and stores nothing.

python -m benchmarks.relay PORT MODEL_URL
"""

import json
import sys
from functools import cache

import aiohttp
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

app = FastAPI()


@cache
def session():
    return aiohttp.ClientSession(sys.argv[2], connector=aiohttp.TCPConnector(limit=0))


async def events(model):
    body = {"model": model, "messages": [{"role": "user", "content": "x"}]}
    while True:
        calls = []
        async with session().post("/chat/completions", json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    delta = json.loads(line[6:])["choices"][0]["delta"]
                    calls += delta.get("tool_calls", [])
                    if "content" in delta:
                        event = {"type": "text.delta", "delta": delta["content"]}
                        yield f"data: {json.dumps(event)}\n\n"
        if not calls:
            return
        async with session().post("/lookup", json={}) as response:
            result = await response.json(content_type=None)
            body["messages"].append({"role": "tool", "content": result})


@app.post("/v1/executions")
async def run(request: dict):
    return StreamingResponse(events(request["model"]), media_type="text/event-stream")


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
