"""The three wire protocols from the server's side: writing a reply, and reading a request."""

import json
import os
from dataclasses import dataclass, field

from tests.rig.world import DONE, Reply, answers, chunk

SEAL = "opaque-seal"


@dataclass
class Said:
    """A reply in no particular protocol. It reports 10 tokens in, 4 of them cached, and 5 out."""

    text: str = ""
    calls: list = field(default_factory=list)
    thought: str = ""
    """It comes with SEAL, which the server wants back."""
    cut: bool = False

    def identified_calls(self):
        for name, arguments in self.calls:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield f"call_{os.urandom(4).hex()}", name, text


def split(text, size=4):
    return [text[at : at + size] for at in range(0, len(text), size)]


def named(type, **body):
    return f"event: {type}\ndata: {json.dumps({'type': type, **body})}\n\n"


class Protocol:
    def streams(self, *positional, **parts):
        body, ending = self.frames(Said(*positional, **parts))
        return Reply(body + ending)

    def breaks_off(self, text, *then):
        return Reply([*self.frames(Said(text))[0], *then])

    def answers(self, *positional, **parts):
        return answers(self.whole(Said(*positional, **parts)))


class Chat(Protocol):
    provider, path, key_header, cap = "openai", "/chat/completions", "authorization", "max_tokens"
    error = ({"error": {"message": "overloaded"}}, DONE)
    withheld = (chunk("content_filter"), DONE)

    def frames(self, said):
        whole = self.whole(said)
        [choice] = whole["choices"]
        body = [chunk(role="assistant", content=""), {"choices": []}]
        body += [chunk(reasoning=piece) for piece in split(said.thought)]
        if said.thought:
            body.append(chunk(reasoning_details=choice["message"]["reasoning_details"]))
        body += [chunk(content=piece) for piece in split(said.text)]
        for index, (id, name, text) in enumerate(said.identified_calls()):
            body.append(chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name}}]))
            for piece in split(text):
                body.append(chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
        return body, [chunk(choice["finish_reason"]), whole | {"choices": []}, DONE]

    def whole(self, said):
        message = {"role": "assistant", "content": said.text or None}
        if said.thought:
            sealed = {"type": "reasoning.encrypted", "data": SEAL}
            message |= {"reasoning": said.thought, "reasoning_details": [sealed]}
        message["tool_calls"] = [
            {"id": id, "function": {"name": name, "arguments": text}}
            for id, name, text in said.identified_calls()
        ]
        reason = "length" if said.cut else "tool_calls" if said.calls else "stop"
        cached = {"prompt_tokens_details": {"cached_tokens": 4}}
        usage = {"prompt_tokens": 10, "completion_tokens": 5} | cached
        return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}

    def exchanges(self, body):
        """Each call in the history, as its name, its arguments and its result."""
        messages = body["messages"]
        results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
        return [
            (c["function"]["name"], json.loads(c["function"]["arguments"]), results[c["id"]])
            for message in messages
            for c in message.get("tool_calls", ())
        ]

    def schema(self, body):
        return body.get("response_format", {}).get("json_schema", {}).get("schema")

    def media(self, body):
        parts = body["messages"][-1]["content"]
        return [p.get("image_url", {}).get("url") or p["file"]["file_data"] for p in parts[:-1]]


class Responses(Protocol):
    provider, path = "openai-responses", "/responses"
    key_header, cap = "authorization", "max_output_tokens"
    error = (named("response.failed", response={"error": {"message": "overloaded"}}),)
    withheld = (
        named("response.incomplete", response={"incomplete_details": {"reason": "content_filter"}}),
    )

    def frames(self, said):
        whole, body = self.whole(said), [named("response.created", response={})]
        for item in whole["output"]:
            kind, text = {
                "reasoning": ("reasoning_summary_text", said.thought),
                "message": ("output_text", said.text),
                "function_call": ("function_call_arguments", item.get("arguments")),
            }[item["type"]]
            body.append(named("response.output_item.added", item=item | {"arguments": ""}))
            for piece in split(text):
                body.append(named(f"response.{kind}.delta", item_id=item["id"], delta=piece))
            body.append(named("response.output_item.done", item=item))
        return body, [named(f"response.{whole['status']}", response=whole)]

    def whole(self, said):
        output = []
        if said.thought:
            summary = [{"type": "summary_text", "text": said.thought}]
            output.append({"type": "reasoning", "summary": summary, "encrypted_content": SEAL})
        if said.text:
            output.append(
                {"type": "message", "content": [{"type": "output_text", "text": said.text}]}
            )
        for id, name, text in said.identified_calls():
            output.append({"type": "function_call", "call_id": id, "name": name, "arguments": text})
        cached = {"input_tokens_details": {"cached_tokens": 4}}
        return {
            "status": "incomplete" if said.cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if said.cut else None,
            "output": [item | {"id": f"item_{n}"} for n, item in enumerate(output)],
            "usage": {"input_tokens": 10, "output_tokens": 5} | cached,
            "error": None,
        }

    def exchanges(self, body):
        results = {item["call_id"]: item["output"] for item in body["input"] if "output" in item}
        return [
            (item["name"], json.loads(item["arguments"]), results[item["call_id"]])
            for item in body["input"]
            if item["type"] == "function_call"
        ]

    def schema(self, body):
        return body.get("text", {}).get("format", {}).get("schema")

    def media(self, body):
        return [p.get("image_url") or p["file_data"] for p in body["input"][-1]["content"][:-1]]


class Anthropic(Protocol):
    provider, path, key_header, cap = "anthropic", "/messages", "x-api-key", "max_tokens"
    error = (named("error", error={"type": "overloaded_error", "message": "overloaded"}),)
    withheld = (named("message_delta", delta={"stop_reason": "refusal"}), named("message_stop"))

    def frames(self, said):
        usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 1}
        body, blocks = [named("message_start", message={"usage": usage}), named("ping")], []
        if said.thought:
            deltas = [{"type": "thinking_delta", "thinking": p} for p in split(said.thought)]
            deltas.append({"type": "signature_delta", "signature": SEAL})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if said.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in split(said.text)]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for id, name, text in said.identified_calls():
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *split(text)]]
            blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
        for index, (start, deltas) in enumerate(blocks):
            body.append(named("content_block_start", index=index, content_block=start))
            body += [named("content_block_delta", index=index, delta=delta) for delta in deltas]
            body.append(named("content_block_stop", index=index))
        stop = {"stop_reason": self._reason(said)}
        usage = {"input_tokens": None, "output_tokens": 5}
        return body, [named("message_delta", delta=stop, usage=usage), named("message_stop")]

    def whole(self, said):
        thinking = {"type": "thinking", "thinking": said.thought, "signature": SEAL}
        content = [thinking] * bool(said.thought) + [{"type": "text", "text": said.text}]
        for id, name, text in said.identified_calls():
            content.append({"type": "tool_use", "id": id, "name": name, "input": json.loads(text)})
        usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 5}
        return {"content": content, "stop_reason": self._reason(said), "usage": usage}

    def exchanges(self, body):
        roles = [message["role"] for message in body["messages"]]
        assert roles == (["user", "assistant"] * len(roles))[: len(roles)]
        blocks = [block for message in body["messages"] for block in message["content"]]
        assert all(block["text"] for block in blocks if block["type"] == "text")
        results = {b["tool_use_id"]: b["content"] for b in blocks if b["type"] == "tool_result"}
        return [
            (b["name"], b["input"], results[b["id"]]) for b in blocks if b["type"] == "tool_use"
        ]

    def schema(self, body):
        return body.get("output_config", {}).get("format", {}).get("schema")

    def media(self, body):
        sources = [block["source"] for block in body["messages"][-1]["content"][:-1]]
        return [f"data:{source['media_type']};base64,{source['data']}" for source in sources]

    def _reason(self, said):
        return "max_tokens" if said.cut else "tool_use" if said.calls else "end_turn"


PROTOCOLS = {protocol.provider: protocol for protocol in (Chat(), Responses(), Anthropic())}
