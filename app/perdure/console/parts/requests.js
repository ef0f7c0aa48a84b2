// Model requests, as they were sent.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, plural } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { code, disclosure, facts, prose, section } from "./widgets.js";

/** The request of one attempt. There are several if a worker died and another sent it again. */
export async function requestsOf(id, { step, attempt, title: alias }, signal) {
  const sent = [];
  for (let page; page?.next_cursor !== null; sent.push(...page.items)) {
    page = await get(path`executions/${id}/requests`, { step, cursor: page?.next_cursor }, signal);
  }
  const own = sent.filter((request) => request.attempt === attempt && request.alias === alias);
  return own.length ? own.map(request) : h("p.muted", "This request was not recorded.");
}

function request({ number, alias, model, messages, tools, options, output_schema: schema }) {
  const tool = ({ name, description, parameters }) =>
    disclosure(h("span.mono", visible(name)), () => [prose(description), code(parameters)]);
  return h(
    "div.stack.request",
    h(
      "small",
      `Request ${number}, to ${model ?? alias}, with ${plural(messages.length, "message")}`,
    ),
    h("ol.messages", messages.map(message)),
    tools.length > 0 && section("Tools", tools.map(tool)),
    Object.keys(options).length > 0 && section("Options", facts(Object.entries(options))),
    schema && disclosure("Output schema", () => code(schema)),
  );
}

function message({
  role,
  content,
  tool_calls: calls,
  tool_call_id: answered,
  media,
  has_reasoning,
}) {
  return h(
    "li",
    h("small", role),
    h(
      "div.stack.tight",
      answered && h("small.mono", visible(`Result of ${answered}`)),
      has_reasoning && h("small", "With the provider's own reasoning"),
      content && prose(content),
      calls.map((call) =>
        h("div.mono", visible(`${call.name} ${call.arguments} `), h("small", visible(call.id))),
      ),
      media.map((file) =>
        h("small", visible(`${file.name} (${file.media_type}, ${bytes(file.bytes)})`)),
      ),
    ),
  );
}
