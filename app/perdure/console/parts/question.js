// Pending inbox items, with the controls that resolve them.

import { get, path, post } from "../lib/api.js";
import { arrange, fill, h } from "../lib/dom.js";
import { editor } from "./schema-form.js";
import { announce, field, form, problem, prose, section, time, value } from "./widgets.js";

const FREE_TEXT = { type: "string" };

export const titleOf = (item) => item.action ?? item.prompt ?? item.kind;

/** Events carry redacted items. The inbox shows a pending one whole, to whoever may approve it. */
export function questions(trace) {
  const [element, shown] = [h("div.stack"), new Map()];
  function slot({ id }) {
    if (!shown.has(id)) {
      const place = h("div");
      const present = (item) => item.status === "pending" && question(item, () => fill(place));
      get(path`inbox/${id}`)
        .then(present, problem)
        .then((content) => fill(place, content));
      shown.set(id, place);
    }
    return shown.get(id);
  }
  return { element, update: () => arrange(element, trace.pending.slice(0, 20).map(slot)) };
}

export function question(item, onResolved) {
  async function resolve(verb, body) {
    const resolved = await post(path`inbox/${item.id}/${verb}`, body);
    announce(`${item.action ?? "The request"} was ${resolved.status}.`);
    await onResolved(resolved);
  }
  const expiry = item.expires_at && [" · expires ", time(item.expires_at)];
  return h(
    "section.card.question",
    { "aria-label": `Pending ${item.kind}` },
    h(
      "header.row",
      h("span.badge", { "data-tone": "held" }, item.kind),
      item.action && h("h2.mono", item.action),
      h("span.muted", "asked ", time(item.created_at), expiry),
    ),
    item.prompt && prose(item.prompt),
    conditions(item),
    item.kind === "approval" ? approval(item, resolve) : answer(item, resolve),
    !item.retry_after && denial(resolve), // an unknown outcome cannot be denied
  );
}

function conditions({ required_roles: roles, not_requester, claimed_by }) {
  const said = [
    roles.length > 0 && `Approving needs the role ${roles.join(" and ")}.`,
    not_requester && "Whoever started the execution cannot approve.",
    claimed_by && "A program has taken this call, and may be running it.",
  ].filter(Boolean);
  return said.length > 0 && h("p.muted", said.join(" "));
}

function approval(item, resolve) {
  const shown = h("div", item.arguments !== null && value(item.arguments));
  let edits = null;
  const edit = h("button", { type: "button", onclick: toggle }, "Edit");
  const approve = h("button.primary", "Approve");

  function toggle() {
    edits = edits ? null : editor("Arguments", item.response_schema, item.arguments);
    shown.replaceChildren(edits?.element ?? value(item.arguments));
    edit.textContent = edits ? "Discard edits" : "Edit";
    approve.textContent = edits ? "Approve with edits" : "Approve";
    shown.querySelector("input, select, textarea")?.focus();
  }
  const submit = () => resolve("approve", { arguments: edits?.read() });
  return form(submit, shown, h("div.row", approve, item.action && edit));
}

function answer(item, resolve) {
  const schema = item.response_schema ?? (item.kind === "call" ? {} : FREE_TEXT);
  const reply = item.kind === "ack" && !item.response_schema ? null : editor("Answer", schema);
  return form(
    () => resolve("answer", { value: reply ? reply.read() : true }),
    item.arguments !== null && value(item.arguments),
    item.late_result && section("The try did end, late", value(item.late_result)),
    reply?.element,
    h("div.row", h("button.primary", reply ? "Answer" : "Acknowledge")),
  );
}

function denial(resolve) {
  const reason = h("input", { placeholder: "Optional. The model is told." });
  const submit = () => resolve("deny", { reason: reason.value || undefined });
  const controls = h("div.inline", field("Reason to deny", reason), h("button.danger", "Deny"));
  return h("div.denial", form(submit, controls));
}
