// Trying a request, with the curl that would send the same.

import { BASE, get, path, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { isObject, parse, pretty } from "../lib/json.js";
import { draft as openDraft } from "../lib/session.js";
import { modelInput } from "../parts/pickers.js";
import { watch } from "../parts/run.js";
import { announce, card, drafted, field, form, heading, select } from "../parts/widgets.js";

const EXAMPLE = '{"output": {"fields": {"summary": "str", "risk": "low|medium|high"}}}';

export async function playground({ signal }) {
  const stored = async (kind) => {
    const { items } = await get(`${kind}s`, { limit: 1000 }, signal);
    return items.map(({ name }) => [JSON.stringify({ [kind]: name }), `${name} (${kind})`]);
  };
  const options = (await Promise.all(["agent", "flow", "workflow"].map(stored))).flat();
  const target = select({}, [["{}", "A plain request"], ...options]);
  const input = h("textarea", { rows: 5 });
  const [model, aliases] = modelInput("The default", signal);
  const more = h("textarea.mono", { rows: 4, placeholder: EXAMPLE, spellcheck: "false" });
  const [command, output] = [h("pre.code"), h("div.stack")];
  const draft = openDraft("playground");
  for (const [name, control] of Object.entries({ target, input, model, more }))
    drafted(control, draft, name);
  if (!target.value) target.selectedIndex = 0;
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

  function follow(execution) {
    draft.set("execution", execution.id);
    running?.abort();
    running = new AbortController();
    fill(output, show(execution, AbortSignal.any([signal, running.signal])));
  }
  const run = async () => follow(await post("executions", body()));
  const last = draft.get("execution");
  if (last) await get(path`executions/${last}`, {}, signal).then(follow, () => {}); // it may be deleted

  const request = form(
    run,
    h("div.fields", field("Agent or flow", target), field("Model", model), aliases),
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

function show(run, signal) {
  const { status, top, answer, timeline } = watch(run, signal);
  const link = h("a", { href: path`#/executions/${run.id}` }, "Open the execution");
  return [h("div.row", status, link), top, answer, timeline];
}
