// Trying a request, with the curl that would send the same.

import { BASE, get, path, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { isObject, parse, pretty } from "../lib/json.js";
import { follow } from "../lib/live.js";
import { Trace } from "../lib/trace.js";
import { questions } from "../parts/question.js";
import { result } from "../parts/result.js";
import { timeline } from "../parts/timeline.js";
import { announce, badge, card, field, form, heading, problem, select } from "../parts/widgets.js";

const EXAMPLE = '{"output": {"fields": {"summary": "str", "risk": "low|medium|high"}}}';

export async function playground({ signal }) {
  const stored = async (kind) => {
    const { items } = await get(`${kind}s`, { limit: 1000 }, signal);
    return items.map(({ name }) => [JSON.stringify({ [kind]: name }), `${name} (${kind})`]);
  };
  const options = (await Promise.all(["agent", "flow", "workflow"].map(stored))).flat();
  const target = select({}, [["{}", "A plain request"], ...options]);
  const input = h("textarea", { rows: 5 });
  const model = h("input", { placeholder: "The default" });
  const more = h("textarea.mono", { rows: 4, placeholder: EXAMPLE, spellcheck: "false" });
  const [command, output] = [h("pre.code"), h("div.stack")];
  let running;

  function body() {
    const extra = objectIn(more.value || "{}");
    if (!extra) throw new Error("The other fields are not a JSON object.");
    const typed = objectIn(input.value) ?? (input.value || undefined);
    return { ...parse(target.value), model: model.value || undefined, input: typed, ...extra };
  }

  function describe() {
    try {
      fill(command, curl(body()));
    } catch (error) {
      fill(command, `# ${error.message}`);
    }
  }

  async function run() {
    const { id } = await post("executions", body());
    running?.abort();
    running = new AbortController();
    fill(output, watch(id, AbortSignal.any([signal, running.signal])));
  }

  const request = form(
    run,
    h("div.fields", field("Agent or flow", target), field("Model", model)),
    field("Input", input, "Text, or a JSON object."),
    field("Other fields", more, "Any other part of a request, as JSON."),
    h("div.row", h("button.primary", "Run"), h("small", "It is real: its actions do run.")),
  );
  request.addEventListener("input", describe);
  describe();
  const copy = () =>
    navigator.clipboard.writeText(command.textContent).then(() => announce("Copied."));
  const copier = navigator.clipboard && h("div.row", h("button", { onclick: copy }, "Copy"));
  const sides = [card("Request", request), card("The same with curl", command, copier)];
  return [heading("Playground"), h("div.halves", sides), output];
}

function objectIn(text) {
  try {
    return isObject(parse(text)) ? parse(text) : null;
  } catch {
    return null;
  }
}

function curl(body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl -N ${quoted(new URL("executions", BASE).href)}`,
    '-H "Authorization: Bearer $PERDURE_API_KEY"',
    "-H 'Accept: text/event-stream'",
    `-d ${quoted(pretty(body))}`,
  ].join(" \\\n  ");
}

function watch(id, signal) {
  const [trace, status] = [new Trace(), h("span")];
  const [asking, answer, steps] = [questions(id, signal), result(trace), timeline(trace)];
  follow(id, signal, (events) => {
    for (const event of events) trace.apply(event);
    fill(status, badge(trace.status));
    for (const part of [answer, steps]) part.update();
  }).catch((error) => fill(status, problem(error)));
  const link = h("a", { href: path`#/executions/${id}` }, "Open the execution");
  return [
    h("div.row", status, link),
    asking.element,
    answer.element,
    card("Timeline", steps.element),
  ];
}
