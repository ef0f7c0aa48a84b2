"""Start Perdure, put two tickets through it as a backend, a frontend and an operator, and stay up.

One ticket needs a refund and the other only an answer. The model decides which is which.

Arguments go to `perdure serve`, for example `--port 8500`.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from perdure.config.settings import load_settings

TICKET = {"agent": "support", "input": "Order A7 was charged twice. Please refund 40 dollars."}
QUESTION = {"agent": "support", "input": "What are your opening hours?"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8420)
    parser.add_argument("--data-dir", type=Path)
    options = parser.parse_args()
    url = f"http://127.0.0.1:{options.port}"
    config = Path(__file__).with_name("perdure.yaml")
    command = [sys.executable, "-m", "perdure", "serve", "--config", config, *sys.argv[1:]]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if is_ready(url):
        sys.exit(f"Something already listens on {url}. Stop it, or use `make run PORT=8500`.")
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None and not is_ready(url):
                time.sleep(0.1)
            if server.poll() is None:
                settings = load_settings(os.environ, options.data_dir)
                key = settings.api_key or (settings.data_dir / "api.key").read_text().strip()
                headers = {"authorization": f"Bearer {key}"}
                with httpx.Client(
                    base_url=url, headers=headers, timeout=60, trust_env=False
                ) as api:
                    run_ticket(api, TICKET)
                    run_ticket(api, QUESTION)
                print_welcome(url, key)
            return server.wait()
        except KeyboardInterrupt:
            return 0
        finally:
            server.terminate()
            server.wait()


def is_ready(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz", trust_env=False).is_success
    return False


def run_ticket(api: httpx.Client, ticket: dict[str, str]) -> None:
    say(f"\nTicket: {ticket['input']}\n\n")
    began = time.monotonic()
    id = api.post("/v1/executions", json=ticket).raise_for_status().json()["id"]
    actions_run = []
    field = None
    for event in follow(api, id):
        match event:
            case {"type": "field.delta", "path": path, "delta": delta}:
                say(delta if path == field else f"  {path}: {delta}")
                field = path
            case {"type": "field.done"}:
                say("\n")
            case {"type": "stream.reset"} if field:
                say("\n  (withdrawn; the model tries again)\n")
                field = None
            case {"type": "inbox.opened", "item": {"kind": "approval"} as item}:
                say(f"The agent asks to run {item['action']} {json.dumps(item['arguments'])}.\n")
                say(f"This demo plays the operator: POST /v1/inbox/{item['id']}/approve\n")
                api.post(f"/v1/inbox/{item['id']}/approve").raise_for_status()
            case {"type": "action.finished", "record": record}:
                say(f"{record['action']}: {record['status']}\n\n")
                actions_run.append(record["action"])
            case {"execution": {"status": status, "error": error}}:
                say(f"\nThe execution {status} after {time.monotonic() - began:.0f} s. ")
                say(f"Actions: {', '.join(actions_run) or 'none'}.\n")
                if error:
                    say(f"{error['message']}\n")


def follow(api: httpx.Client, id: str) -> Iterator[dict[str, Any]]:
    """Yield events. Keep-alive comments stop a slow model from running into the time-out."""
    with api.stream("GET", f"/v1/executions/{id}/stream", params={"type": "instant"}) as response:
        rest = b""
        for chunk in response.iter_bytes():  # `iter_lines` would also split on U+2028
            *lines, rest = (rest + chunk).split(b"\n")
            yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))


def say(text: str) -> None:
    """A model's control characters never reach the terminal."""
    print("".join(c if c.isprintable() or c == "\n" else " " for c in text), end="", flush=True)


def print_welcome(url: str, key: str) -> None:
    auth = shlex.quote(f"Authorization: Bearer {key}")
    say(f"""
Perdure is up. Ctrl-C stops it.

  URL  {url}   (API reference: {url}/docs)
  Key  {key}

Post a ticket and follow it. It will wait for your approval:

  curl -N '{url}/v1/executions?type=instant' -H {auth} -H 'Accept: text/event-stream' \
-d {shlex.quote(json.dumps(TICKET))}

In another terminal, find the item and approve it:

  curl '{url}/v1/inbox?status=pending' -H {auth}
  curl -X POST {url}/v1/inbox/ITEM_ID/approve -H {auth}
""")


if __name__ == "__main__":
    sys.exit(main())
