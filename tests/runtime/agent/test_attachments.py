import base64

import pytest

from tests.rig.world import Reply, calls, refuses, says

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}


def encoded(content):
    return base64.b64encode(content).decode()


def test_a_url_is_fetched_once_through_a_retry_and_a_wait(api, world):
    mislabelled = Reply([PNG], headers={"content-type": "image/jpeg"})
    world.results["picture"].extend([refuses(503), mislabelled])
    world.script(calls(("refund", {"amount": 1})), says("ok"))
    id = api.run(attachments=[{"url": f"{world.url}/act/picture"}], actions=["refund"])["id"]
    api.decide(id)
    assert (api.settle(id)["text"], len(world.acted["picture"])) == ("ok", 2)
    assert all(f"data:image/png;base64,{encoded(PNG)}" in seen.text for seen in world.requests)


@pytest.mark.parametrize(
    "attachment",
    [
        {"url": f"data:image/png;base64,{encoded(PNG)}"},
        {"data": base64.urlsafe_b64encode(PNG).decode().rstrip("=")},
        {"data": f"{encoded(PNG)[:4]}\r\n{encoded(PNG)[4:]}\n"},
    ],
)
def test_bytes_come_as_people_encode_them(api, world, attachment):
    world.script(says("ok"))
    api.run(input="x", attachments=[attachment])
    assert f"data:image/png;base64,{encoded(PNG)}" in world.requests[0].text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_joins_the_prompt_however_it_was_saved(api, world, encoding):
    world.script(says("ok"))
    saved = encoded("a,b\r\ncafé,2".encode(encoding))
    api.run(input="Sum it.", attachments=[{"data": saved, "name": "t.csv"}])
    [message] = world.requests[0].body["messages"]
    assert message["content"] == '[FILE "t.csv"]\na,b\ncafé,2\n\n[INPUT]\nSum it.'


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ("cp1251", "windows-1251"),
        ("shift_jis", '"Shift_JIS"'),
        ("utf-16", "koi8-r"),
        ("utf-8", "ISO-8859-1"),
        ("utf-8", "unheard-of"),
    ],
)
def test_a_charset_is_followed_unless_the_bytes_know_better(api, world, saved, said):
    world.script(says("ok"))
    file = {"data": encoded("привет".encode(saved)), "media_type": f"text/plain; charset={said}"}
    api.run(input="x", attachments=[file])
    assert "привет" in world.requests[0].text


@pytest.mark.parametrize(
    ("attachment", "cause"),
    [
        ({}, "either url or data"),
        ({"data": "not base64!"}, "not base64"),
        ({"data": ""}, "empty"),
        ({"data": encoded(b"\0\1\2")}, "give its media_type"),
        ({"data": encoded(b"<html>"), "media_type": "image/png"}, "its bytes are not"),
        ({"url": "file:///etc/hostname"}, "not an http"),
        ({"url": "http://127.0.0.2:1/"}, "egress.allow"),
    ],
)
def test_a_bad_attachment_is_refused_with_its_cause(api, attachment, cause):
    refusal = api.post("/v1/executions", json={"input": "x", "attachments": [attachment]})
    assert refusal.status_code == 422
    assert "attachments[0]" in refusal.json()["detail"]
    assert cause in refusal.json()["detail"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (refuses(404), "404"),
        (Reply([], 302, headers={"location": "http://127.0.0.2:1/"}), "egress.allow"),
        (Reply([b"x" * (21 << 20)]), "larger than"),
    ],
)
def test_a_url_that_gives_no_file_fails_the_execution(api, world, reply, cause):
    world.results["file"].append(reply)
    error = api.run(input="x", attachments=[{"url": f"{world.url}/act/file"}])["error"]
    assert (error["code"], cause in error["message"]) == ("attachment_failed", True)
