"""The model and the actions. They note all that reaches them, and ignore idempotency keys."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from chaos.evidence import UNDOS, Evidence, Json, Question, Write

WORDS, WORD_SECONDS, WRITE_SECONDS = 12, 0.05, 0.3
DELEGATE = "cashier"
CALLS = {"action": ["lookup", "charge"], "approval": ["refund"], "delegate": [DELEGATE]}


def configuration(url: str, worker: str) -> Json:
    """Each process has a model key of its own, by which the model knows who is asking."""
    order = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
    rules: dict[str, Json] = {
        "lookup": {"effect": "read"},
        "refund": {"approval": "always"},
        "payout": {},
        **{name: {} for pair in UNDOS.items() for name in pair},
    }
    return {
        "models": {"main": {"base_url": url, "model": "main", "api_key": worker}},
        "agents": {DELEGATE: {"actions": CALLS["action"]}},
        "actions": {
            name: {"url": f"{url}/act/{name}", "parameters": order, **rule}
            for name, rule in rules.items()
        },
    }


class Outside:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.answering: dict[int, Question] = {}
        """The replies whose end has not been sent."""

    @asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_post("/chat/completions", self._reply)
        app.router.add_post("/act/{action}", self._act)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()

    async def _act(self, request: web.Request) -> web.Response:
        if (action := request.match_info["action"]) != "lookup":
            number = (await _body(request))["order"]
            self._evidence.writes.append(Write(action, number, time.monotonic()))
            await asyncio.sleep(WRITE_SECONDS)  # long enough for a fault to find some in flight
        return web.json_response({"done": action})

    async def _reply(self, request: web.Request) -> web.StreamResponse:
        messages = (await _body(request))["messages"]
        asked = next(m["content"] for m in reversed(messages) if m["role"] == "user")
        [(kind, number)] = re.findall(r"(\w+)#(\d+)", asked)
        turn = sum(message["role"] == "tool" for message in messages)
        call = dict(enumerate(CALLS.get(kind, []))).get(turn)
        # No two replies are alike, so a stream that mixed two tries would show it.
        serial = len(self._evidence.questions)
        words = [f"r{serial}w{index}." for index in range(WORDS)]
        question = Question(
            number=int(number),
            kind=kind,
            turn=turn,
            worker=request.headers["authorization"].removeprefix("Bearer "),
            at=time.monotonic(),
            history=[m["content"] for m in messages if m["role"] == "assistant" and not turn],
            leads_to_a_write=call == "charge",
            answer=None if call else "".join(words),
        )
        self._evidence.questions.append(question)
        self.answering[serial] = question
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            try:
                await response.prepare(request)
                for word in words:
                    await response.write(_chunk({"content": word}))
                    await asyncio.sleep(WORD_SECONDS)
            finally:
                del self.answering[serial]
            await response.write(_ending(call, question.number, serial) + b"data: [DONE]\n\n")
        return response


async def _body(request: web.Request) -> Json:
    try:
        body: Json = await request.json()
    except ConnectionError:  # its sender was killed between the head and the body
        raise web.HTTPBadRequest from None
    return body


def _ending(call: str | None, number: int, serial: int) -> bytes:
    if call is None:
        return _chunk({}, "stop")
    arguments = {"input": f"action#{number}"} if call == DELEGATE else {"order": number}
    function = {"name": call, "arguments": json.dumps(arguments)}
    calls = [{"index": 0, "id": f"call{serial}", "function": function}]
    return _chunk({"tool_calls": calls}, "tool_calls")


def _chunk(delta: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
