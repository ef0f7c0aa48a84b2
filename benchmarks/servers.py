"""What Perdure is measured against: a nearly free model, and a relay that stores nothing.

python -m benchmarks.servers model PORT
python -m benchmarks.servers relay PORT MODEL_URL
"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from functools import cache

import aiohttp
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

CALLS = 3
ANSWERS = {
    name: "".join(f"w{i:03d}" for i in range(count))
    for name, count in [("text", 200), ("tools", 50)]
}


@cache
def frames(model, turn):
    if model == "tools" and turn < CALLS:
        call = {"index": 0, "id": f"c{turn}", "function": {"name": "lookup", "arguments": "{}"}}
        choices = [{"delta": {"tool_calls": [call]}}]
    else:
        choices = [{"delta": {"content": word}} for word in re.findall("....", ANSWERS[model])]
    choices.append({"delta": {}, "finish_reason": "stop"})
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": model}
    data = [json.dumps(envelope | {"choices": [choice]}) for choice in choices] + ["[DONE]"]
    chunks = [b"%x\r\ndata: %s\n\n\r\n" % (len(line) + 8, line.encode()) for line in data]
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    return [head, *chunks[:-1], chunks[-1] + b"0\r\n\r\n"]


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if head.startswith(b"POST /lookup"):
                writer.write(b'HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n"found"')
            else:
                for frame in frames(json.loads(body)["model"], body.count(b"found")):
                    writer.write(frame)
    writer.close()


async def serve_model(port):
    await (await asyncio.start_server(answer, "127.0.0.1", port)).serve_forever()


def relay(url):
    app, session = FastAPI(), cache(aiohttp.ClientSession)

    async def events(model):
        body = {"model": model, "messages": [{"role": "user", "content": "x"}]}
        while True:
            calls = []
            async with session().post(f"{url}/chat/completions", json=body) as response:
                async for line in response.content:
                    if line.startswith(b"data: {"):
                        delta = json.loads(line[6:])["choices"][0]["delta"]
                        calls += delta.get("tool_calls", [])
                        if "content" in delta:
                            yield f"data: {json.dumps({'delta': delta['content']})}\n\n"
            if not calls:
                return
            async with session().post(f"{url}/lookup", json={}) as response:
                body["messages"].append(
                    {"role": "tool", "content": await response.json(content_type=None)}
                )

    @app.post("/v1/executions")
    async def run(request: dict):
        return StreamingResponse(events(request["model"]), media_type="text/event-stream")

    return app


if __name__ == "__main__":
    if sys.argv[1] == "model":
        asyncio.run(serve_model(int(sys.argv[2])))
    else:
        uvicorn.run(relay(sys.argv[3]), port=int(sys.argv[2]), log_level="error")
