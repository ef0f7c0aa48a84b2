"""Skills as folders, archives and repositories."""

import io
import os
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from perdure.features.skills.sources.packages import Package, read_packages


def document(name, more="", body=None):
    return f"---\nname: {name}\ndescription: About {name}.\n{more}---\n{body or f'BODY-{name}'}\n"


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def tarred(files, links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (info := tarfile.TarInfo(path)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
        for path, target, kind in links:
            info = tarfile.TarInfo(path)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    return buffer.getvalue()


def git(root, *arguments):
    who = ["-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    command = ["git", "-C", root, *who, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(root, files):
    write(root, files)
    git(root, "init", "-b", "main")
    git(root, "config", "uploadpack.allowFilter", "true")
    git(root, "add", "-A")
    git(root, "commit", "-m", "More")
    return git(root, "rev-parse", "HEAD")


async def found_in(tree, subpath="", **options):
    """The skills by name, and the problems by file."""
    found = [each async for each in read_packages(tree, "here", subpath, **options)]
    skills = {each.skill.card.name: each for each in found if isinstance(each, Package)}
    return skills, {each.file: each.message for each in found if not isinstance(each, Package)}


@contextmanager
def git_host(root, authorization):
    """`git http-backend` on loopback. Its `sent` counts bytes, and `/moved/` redirects."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if "/moved/" in path:
                return self.answer(302, [("location", self.path.replace("/moved/", "/"))], b"")
            if self.headers["authorization"] != authorization:
                echo = f"Not {self.headers['authorization']}".encode()
                return self.answer(403, [("content-type", "text/plain")], echo)
            env = {f"HTTP_{n.upper().replace('-', '_')}": v for n, v in self.headers.items()} | {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("content-type", ""),
            }
            said = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
            head, _, content = said.stdout.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
            host.sent += len(content)
            return self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), content)

        do_POST = do_GET

        def answer(self, status, headers, content):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        host.url, host.sent = f"http://127.0.0.1:{host.server_port}", 0
        threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()


def upload(api, files, *, trusted=False):
    """The one skill in them."""
    response = api.post("/v1/skills/upload", content=zipped(files))
    assert response.is_success, response.text
    [skill] = response.json()["items"]
    path = f"/v1/skills/{skill['name']}@{skill['revision']}/trust"
    return api.send_json(path) if trusted else skill


def refused(response):
    return response.status_code, response.json().get("code")


def tools_of(seen):
    return [tool["function"]["name"] for tool in seen.body.get("tools", [])]


def skill_events(api, id):
    """As (type, skill, path)."""
    events = api.read(f"/v1/executions/{id}/events", limit=1000)["items"]
    return [(e["type"][6:], e["skill"], e.get("path")) for e in events if "skill" in e]
