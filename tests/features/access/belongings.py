"""One of everything that a tenant can have, and for each route a request that names it."""

import asyncio
import io
import re
import zipfile

import httpx

from tests.rig import until
from tests.rig.cast import Cast
from tests.rig.storage import index_all, sql
from tests.rig.world import says

OWNER, MARK = "owner", "confidential"
FLOW = {
    "close": "manual",
    "triggers": [
        {"when": "start", "steps": [{"id": kind, "wait": {"kind": kind}}]}
        for kind in ("approval", "call")
    ],
}


class Belongings:
    def __init__(self, api, world, routes):
        world.script(says("ok"), says({"facts": [{"text": MARK}]}))
        api.run(input=MARK, user="somebody", memory={"scope": "user"})
        [memory] = until(lambda: api.read("/v1/users/somebody/memories")["items"])
        Cast(world)
        hook = {"url": f"{world.url}/act/hook"}
        task = api.run(goal=MARK, deliverables=["report.md"], strategy="flat", webhook=hook)["id"]
        flow, spare = (api.run(flow=FLOW, input=MARK)["id"] for _ in range(2))
        items = {item["kind"]: item for item in api.pending(flow)}
        step = items["call"]["step"]
        fork = api.send_json(f"/v1/executions/{flow}/fork?wait=60", from_step=step)["id"]
        [delivery] = until(lambda: api.read("/v1/webhooks/deliveries", status="delivered")["items"])
        [skill] = api.post("/v1/skills/upload", content=_skill(MARK)).json()["items"]
        key = api.send_json("/v1/keys", name=MARK, scopes=["read"])["id"]
        secret = api.read("/v1/webhooks/secret")["secret"]
        self.marks = [MARK, task, flow, fork, key, secret, delivery["id"]]
        # The first pattern that a route matches gives its parameters.
        self._names = {
            r"executions/.*/(board|evidence|guidance)": [task],
            r"executions/.*/origin": [fork],
            r"executions/": [flow],
            r"users/": ["somebody", memory["id"]],
            r"inbox/.*/(claim|answer)": [items["call"]["id"]],
            r"inbox/.*/deny": [api.pending(spare)[0]["id"]],
            r"inbox/": [items["approval"]["id"]],
            r"skills/.*/(trust|files)": [f"mine@{skill['revision']}", "SKILL.md"],
            r"/labels/": ["mine", "prod"],
            r"(agents|flows|actions|mcp-servers|skills|models|schedules)/": ["mine", "chat"],
            r"keys/": [key],
            r"deliveries/": [delivery["id"]],
            r"tenants/": [OWNER],
        }
        export_of = api.run(flow=FLOW)["id"]
        export = api.read(f"/v1/executions/{export_of}/snapshot/export")
        self._export, self._step = export, step
        self._spare_item = api.pending(export_of)[0]["id"]
        for method, template in routes:
            if method == "put" and template.endswith(("{name}", "{label}")):
                assert self.send(api, method, template, MARK).is_success, template
        self._names["responses/"] = [api.run(agent="mine", input=MARK)["id"]]

    def send(self, api, method, template, text="harmless"):
        names = next((n for route, n in self._names.items() if re.search(route, template)), None)
        assert names or "{" not in template, f"Give {template} a thing to name."
        path = re.sub(r"\{\w+\}", "{}", template).format(*names or ())
        if path.endswith("/upload"):
            return api.post(path, content=_skill(text, "theirs"))
        if path.endswith("/stream"):
            with api.stream(method, path) as response:
                if response.is_success:  # it would stay open
                    return httpx.Response(200, request=response.request)
        last = template.removesuffix("/{name}").rpartition("/")[2]
        body = self._bodies(text).get(last) if method in ("post", "put") else None
        return api.request(method, path, json=body, headers={"accept": "application/json"})

    def _bodies(self, text):
        said = [{"id": "m", "role": "user", "content": text}]
        return {
            "executions": {"flow": FLOW},
            "signals": {"name": "a"},
            "guidance": {"text": text},
            "fork": {"from_step": self._step},
            "check": self._export,
            "import": self._export,
            "answer": {"value": text},
            "decide": {"ids": [self._spare_item], "decision": "approve"},
            "claim": {"claimant": text},
            "agents": {"description": text, "flow": {"triggers": [{"when": "start", "steps": []}]}},
            "flows": FLOW | {"description": text},
            "actions": {"kind": "client", "description": text},
            "mcp-servers": {"url": "https://example.com/mcp", "title": text},
            "schedules": {"cron": "0 0 29 2 *", "request": {"flow": FLOW, "input": text}},
            "skills": {"source": "https://example.com/skills.git"},
            "keys": {"name": text, "scopes": ["read"]},
            "limits": {},
            "{label}": {"revision": 1},
            "retry": {},
            "tokens": {"agents": []},
            "secrets": {"secrets": {}},
            "feedback": {"score": 1, "comment": text},
            "completions": {"model": "mine", "messages": said},
            "ag-ui": {"threadId": "t", "runId": "r", "messages": said},
            "responses": {"model": "mine", "input": text},
            "ai-sdk": {
                "id": "chat",
                "messages": [{"role": "user", "parts": [{"type": "text", "text": text}]}],
            },
            "a2a": {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"},
            "mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
        }


def rows_of(database, tenant):
    asyncio.run(index_all(database))  # or a worker would, between two looks
    tables = sql(
        database,
        """SELECT table_name FROM information_schema.columns
           WHERE table_schema = 'public' AND column_name = 'tenant'""",
    )
    each = (
        f"SELECT '{name}', t::text FROM {name} t WHERE tenant = '{tenant}'" for [name] in tables
    )
    return sorted(map(tuple, sql(database, " UNION ALL ".join(each))))


def _skill(text, name="mine"):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr(f"{name}/SKILL.md", f"---\nname: {name}\ndescription: {text}\n---\nDo it.")
    return archive.getvalue()
