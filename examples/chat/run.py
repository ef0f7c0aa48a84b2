"""Start Perdure, upload the help pages, and serve the chat until Ctrl-C."""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import uvicorn

from perdure.config.settings import load_settings

HERE = Path(__file__).parent
KEY_SECONDS = 7 * 86_400


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8420, help="Perdure's")
    parser.add_argument("--page-port", type=int, default=8421)
    options = parser.parse_args()
    url, origin = (f"http://127.0.0.1:{port}" for port in (options.port, options.page_port))
    if is_ready(url):
        sys.exit(f"Something already listens on {url}. Stop it, or use `make chat PORT=8500`.")
    command = [sys.executable, "-m", "perdure", "serve", "--config", str(HERE / "perdure.yaml")]
    environment = os.environ | {"CHAT_ORIGIN": origin}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([*command, "--port", str(options.port)], env=environment) as server:
        try:
            while not is_ready(url):
                if server.poll() is not None:
                    return server.returncode
                time.sleep(0.1)
            settings = load_settings(os.environ, None)
            key = settings.api_key or (settings.data_dir / "api.key").read_text().strip()
            os.environ.update(PERDURE_URL=url, PERDURE_API_KEY=prepare(url, key))
            print(f"\nThe chat is at {origin}. Ctrl-C stops it.\n", flush=True)
            uvicorn.run("backend:app", port=options.page_port, log_level="warning")
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()
    return 0


def is_ready(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz", trust_env=False).is_success
    return False


def prepare(url: str, admin_key: str) -> str:
    """Upload the help pages, and return a key for the backend that can start only `triage`."""
    headers = {"authorization": f"Bearer {admin_key}"}
    with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as api:
        for page in sorted(HERE.glob("help/*.md")):
            path = f"/v1/workspaces/help/files/{page.name}"
            api.put(path, content=page.read_bytes()).raise_for_status()
        key = {"name": "chat", "scopes": ["run"], "agents": ["triage"], "expires_in": KEY_SECONDS}
        return str(api.post("/v1/keys", json=key).raise_for_status().json()["key"])


if __name__ == "__main__":
    sys.exit(main())
