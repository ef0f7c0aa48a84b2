"""The outside world: one HTTP server that plays the model and, under /act/, the actions."""

import json
import os
import re
import threading
import time
import traceback
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.rules import Refused, Rules

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
DONE = "data: [DONE]\n\n"
SECRET = "provider-secret"


@dataclass
class Reply:
    """Frames are dicts (sent as data), raw text or bytes, or events to block on."""

    frames: list
    status: int = 200
    pause: float = 0.0
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def pieces(text, size=4):
    return [chunk(content=text[i : i + size]) for i in range(0, len(text), size)]


def end(finish="stop"):
    return [chunk(finish) | {"usage": USAGE}, DONE]


def says(text, size=4, pause=0.0, finish="stop"):
    text = text if isinstance(text, str) else json.dumps(text)
    return Reply([*pieces(text, size), *end(finish)], pause=pause)


def calls(*named):
    """`calls(("lookup", {"key": "a"}), ...)`. Arguments that are text go as they are."""
    frames = []
    for index, (name, arguments) in enumerate(named):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = {
            "index": index,
            "id": os.urandom(6).hex(),
            "function": {"name": name, "arguments": text},
        }
        frames.append(chunk(tool_calls=[call]))
    return Reply([*frames, *end("tool_calls")])


def thinks_aloud(text, *named):
    """Words, and then calls."""
    return Reply([*pieces(text), *calls(*named).frames], pause=0.01)


def answers(body, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply([json.dumps(body)], status, headers={"content-type": "application/json"} | headers)


def refuses(status, message="scripted refusal", **headers):
    return answers({"error": {"message": message}}, status, **headers)


HANG_UP = Reply([], status=0)


@dataclass
class Seen:
    path: str
    headers: dict
    body: object
    method: str = "POST"
    raw: bytes = b""

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def results(self):
        """Of the calls in a request to a model."""
        return [each["content"] for each in self.body["messages"] if each["role"] == "tool"]


class World:
    def __init__(self):
        world = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                with suppress(ConnectionError):
                    world._send(
                        self,
                        world._answer(
                            Seen(self.path, headers, json.loads(raw or "null"), self.command, raw)
                        ),
                    )

            do_GET = do_PUT = do_DELETE = do_POST

            def log_message(self, *args):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._gates = []
        self.reset()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        for gate in self._gates:
            gate.set()
        self._gates, self.replies, self.always, self.requests = [], deque(), None, []
        self.acted, self.held, self.results = defaultdict(list), {}, defaultdict(deque)
        self.rules = Rules()
        self.refusals = []
        """Of requests that broke a provider's rule or the script. One left in fails its test."""

    def close(self):
        self.reset()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        """Model replies, in order. One that is never asked for fails the test."""
        self.replies.extend(replies)

    def take_refusals(self):
        taken, self.refusals = self.refusals, []
        return taken

    def gate(self):
        self._gates.append(threading.Event())
        return self._gates[-1]

    def hold(self, action, **arguments):
        """Calls with these arguments are recorded, then hang until the returned event is set."""
        self.held[action] = self.gate(), arguments
        return self.held[action][0]

    def arguments(self, action):
        return [seen.body for seen in self.acted[action]]

    def model(self, name="main", **extra):
        return {"base_url": f"{self.url}/{name}/v1", "model": name, "api_key": SECRET} | extra

    def action(self, name, properties, **extra):
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {"url": f"{self.url}/act/{name}", "parameters": schema} | extra

    def config(self):
        key, amount = {"key": {"type": "string"}}, {"amount": {"type": "number"}}
        return {
            "default_model": "main",
            "models": {"main": self.model()},
            "actions": {
                "lookup": self.action("lookup", key, effect="read"),
                "upsert": self.action("upsert", key, effect="idempotent"),
                "charge": self.action("charge", amount),
                "hasty": self.action("hasty", amount, timeout=1),
                "refund": self.action("refund", amount, approval="always"),
                "urgent": self.action("urgent", amount, approval="always", approval_timeout=1),
                "credit": self.action("credit", {}, approval="{{ arguments.amount > 100 }}"),
                "locate": {"kind": "client", "effect": "read"},
            },
        }

    def _answer(self, seen):
        if not seen.path.startswith("/act/"):
            try:
                self.rules.check(seen.path, seen.body)
            except Refused as refusal:
                self.refusals.append(str(refusal))
                return refuses(400, str(refusal))
            self.requests.append(seen)
            if self.replies:
                return self.replies.popleft()
            return self._run_script(seen) if self.always else refuses(400, "the script has run out")
        name = re.split("[/?]", seen.path)[2]
        gate, arguments = self.held.get(name, (None, {}))  # before a test can see the call
        result = self.results[name].popleft() if self.results[name] else None
        self.acted[name].append(seen)
        if gate and arguments.items() <= (seen.body or {}).items():
            gate.wait()
        return result or answers({"done": name, "with": seen.body})

    def _run_script(self, seen):
        """Refuse if the script raises: a lost connection is an outage, which runs wait out."""
        try:
            return self.always(seen)
        except Exception:
            self.refusals.append(traceback.format_exc())
            return refuses(400, "the script has raised")

    def _send(self, handler, reply):
        if reply is HANG_UP:
            return
        handler.send_response(reply.status)
        for name, value in reply.headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        for frame in reply.frames:
            if isinstance(frame, threading.Event):
                frame.wait()
                continue
            raw = f"data: {json.dumps(frame)}\n\n" if isinstance(frame, dict) else frame
            handler.wfile.write(raw if isinstance(raw, bytes) else raw.encode())
            time.sleep(reply.pause)
