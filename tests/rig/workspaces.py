"""A workspace as its users see it."""

import itertools
import json

from tests.rig import until

_numbers = itertools.count(1)


class Space:
    def __init__(self, api, name=None):
        self.api, self.name = api, name or f"space-{next(_numbers)}"
        self.url = f"/v1/workspaces/{self.name}"

    def call(self, method, path, body=None, **options):
        content = None if body is None else json.dumps(body)
        return self.api.request(method, f"{self.url}/{path}", content=content, **options)

    def post(self, path, /, **body):
        return self.api.send_json(f"{self.url}/{path}", **body)

    def items(self, path, /, **params):
        return self.api.read(f"{self.url}/{path}", **params)["items"]

    def note(self, content, **fields):
        return self.post("records", **{"collection": "notes", "content": content} | fields)

    def notes(self, contents, **fields):
        """From ids to contents."""
        records = [
            {"id": id, "collection": "notes", "content": c} | fields for id, c in contents.items()
        ]
        return self.post("records/bulk", records=records)["items"]

    def put(self, path, content, **options):
        return self.api.put(f"{self.url}/files/{path}", content=content, **options)

    def get(self, path, **options):
        return self.api.get(f"{self.url}/files/{path}", **options)

    def found(self, query, **options):
        return names(self.post("retrieve", query=query, **options))

    def grep(self, pattern, **options):
        return self.post("grep", pattern=pattern, **options)

    def summary(self):
        return self.api.read(self.url)

    def await_vectors(self):
        until(lambda: self.summary()["unembedded"] == 0, 300)


def names(answer):
    return [item.get("id") or item["path"] for item in answer["items"]]


def refusal(response):
    return response.status_code, response.json()["code"]
