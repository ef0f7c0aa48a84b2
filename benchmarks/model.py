"""A scripted model that costs next to nothing. Its name picks the script; /lookup is an action.

python -m benchmarks.model PORT
"""

import asyncio
import json
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
ITEM = {"id": 10, "name": "item-10", "note": "steady growth in every region, with costs flat"}
DOCUMENT = {"title": "Quarterly report", "items": [ITEM] * 22}


@dataclass(frozen=True)
class Script:
    answer: str
    calls: int = 0
    pause: float = 0
    token_chars: int = 4


def words(count):
    return "".join(f"w{i:03d}" for i in range(count))


SCRIPTS = {
    "text": Script(words(200)),
    "tools": Script(words(50), calls=3),
    "json": Script(json.dumps(DOCUMENT)),
    "paced": Script(words(100), pause=0.02),
    "short": Script(words(5)),
    "slow": Script(words(1), pause=30),
    "turns20": Script(words(50), calls=19),
    "turns200": Script(words(50), calls=199),
    "mb5": Script("x" * 5_000_000, pause=0.005, token_chars=10_000),
    "mb50": Script("x" * 50_000_000, pause=0.005, token_chars=10_000),
    # Each token is the time at which it was sent.
    "clock": Script("@" * 500, pause=0.007, token_chars=1),
}


def frame(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data.encode())


def chunk(delta, **rest):
    choice = {"index": 0, "delta": delta, "finish_reason": rest.pop("finish", None)}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "scripted"}
    return frame(json.dumps(envelope | {"choices": [choice], **rest}))


@cache
def frames(name, turn):
    script, usage = SCRIPTS[name], {"prompt_tokens": 10, "completion_tokens": 10}
    if turn < script.calls:
        call = {"index": 0, "id": f"c{turn}", "function": {"name": "lookup", "arguments": "{}"}}
        body = [chunk({"tool_calls": [call]})]
    else:
        starts = range(0, len(script.answer), script.token_chars)
        body = [chunk({"content": script.answer[at : at + script.token_chars]}) for at in starts]
    return body, [chunk({}, finish="stop", usage=usage), frame("[DONE]") + b"0\r\n\r\n"]


async def reply(request, writer):
    name, began = json.loads(request)["model"], time.monotonic()
    (body, tail), pause = frames(name, request.count(b"found")), SCRIPTS[name].pause
    writer.write(HEAD)
    for number, data in enumerate(body, 1):
        if pause:
            await asyncio.sleep(began + number * pause - time.monotonic())
            await writer.drain()
        writer.write(chunk({"content": f"{time.time()} "}) if name == "clock" else data)
    for data in tail:
        writer.write(data)


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if head.startswith(b"POST /lookup"):
                writer.write(b'HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n"found"')
            else:
                await reply(body, writer)
    writer.close()


async def serve(port):
    await (await asyncio.start_server(answer, "127.0.0.1", port, backlog=2048)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
