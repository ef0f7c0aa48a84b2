// Deciding many items at once. The dialog holds a fixed list, and only those items are decided.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { isObject, visible } from "../lib/json.js";
import { draft } from "../lib/session.js";
import { steady } from "../lib/steady.js";
import { summaryOf, titleOf } from "./items.js";
import { field, form, openDialog, table } from "./widgets.js";

const BATCH = 50;
/** Numbers that name something, and so have no sum. */
const IDENTIFIER = /(^|_)(id|order|number|no|zip|code|year)$|[a-z]Id$/;
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 6 });

/** Opens the dialog. `onDecided` is called whenever some of the items have been. */
export function reviewTogether(items, signal, onDecided) {
  const reason = h("input", { placeholder: "Optional" });
  const progress = h("p.muted", { role: "status" });
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const button = (kind, value, verb) => steady(h(kind, { value }, `${verb} ${items.length}`));
  /** By id. After an outage, another try sends only those that have none. */
  const results = new Map();

  async function decide(pressed) {
    if (!pressed) return;
    const left = items.map(({ id }) => id).filter((id) => !results.has(id));
    for (const other of buttons) other.hidden = other !== pressed;
    while (left.length && dialog.open) {
      fill(progress, `${results.size} of ${items.length} are done.`);
      const body = { ids: left.splice(0, BATCH), decision: pressed.value };
      const reply = await post("inbox/decide", { ...body, reason: reason.value || undefined });
      for (const result of reply.items) results.set(result.id, result);
      onDecided();
    }
    close.textContent = "Close";
    fill(dialog, dialog.firstChild, report(items, results, pressed.value), h("div.row", close));
    close.focus();
  }

  const buttons = [
    button("button.primary", "approve", "Approve"),
    button("button.danger", "deny", "Deny"),
  ];
  // Enter in a field would press the first button, and nobody should approve that by accident.
  reason.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  const edited = items.filter(({ id }) => draft(id).get("isEditing")).length;
  const dialog = openDialog(
    `Decide ${plural(items.length, "item")}`,
    signal,
    h("div.card.flush.stacked", table(COLUMNS, addUp(items))),
    h(
      "ol.reviewed",
      { tabindex: 0, "aria-label": "The items" },
      items.map((item) => line(item)),
    ),
    edited > 0 && h("p.warning", `Your edits to ${plural(edited, "item")} will not be used.`),
    form(decide, field("Reason", reason), h("div.row", buttons, close), progress),
  );
}

const line = (item, note = !item.title && summaryOf(item)) =>
  h("li", h("strong", titleOf(item)), " ", h("span.muted", note));

const sumOf = ({ name, values }) => {
  const total = exact.format(values.reduce((sum, each) => sum + each, 0));
  const range = [Math.min(...values), Math.max(...values)].map(exact.format).join(" to ");
  return h("div", `${visible(name)} `, h("strong", total), h("span.muted", ` (${range} each)`));
};
const COLUMNS = [
  ["What", (group) => visible(group.name), "subject"],
  ["Items", (group) => plural(group.count, "item"), "number"],
  ["Adds up to", (group) => group.sums.map(sumOf), "number"],
];

/** Groups items by what they do and by currency, and collects each group's numbers. */
function addUp(items) {
  const nameOf = ({ action, prompt, arguments: given }) => {
    const what = action ?? (items.length > 8 ? "Approvals of flows" : prompt) ?? "Approval";
    return typeof given?.currency === "string" ? `${what} in ${given.currency}` : what;
  };
  return [...Map.groupBy(items, nameOf)].map(([name, group]) => {
    const numbers = Map.groupBy(
      group.flatMap((item) => listNumbers(item.arguments)),
      ([at]) => at,
    );
    const sums = [...numbers].map(([name, found]) => ({ name, values: found.map(([, n]) => n) }));
    return { name, count: group.length, sums };
  });
}

/** Each number within an object, with its path. A decimal counts even as text, as Pydantic writes one. */
function listNumbers(json, prefix = "") {
  return Object.entries(isObject(json) ? json : {}).flatMap(([name, value]) => {
    if (isObject(value)) return listNumbers(value, `${prefix}${name}.`);
    const isDecimal = typeof value === "string" && /^-?\d+(\.\d+)?$/.test(value);
    const isAmount =
      typeof value === "number" || (isDecimal && /amount|price|total|cost/i.test(name));
    return isAmount && !IDENTIFIER.test(name) ? [[prefix + name, Number(value)]] : [];
  });
}

function report(items, results, decision) {
  const refused = items.filter(({ id }) => results.get(id)?.error);
  const done = plural(results.size - refused.length, "item");
  return [
    h(
      "div.verdict",
      { role: "status", "data-tone": refused.length ? "held" : "good" },
      h("strong", `${decision === "approve" ? "Approved" : "Denied"} ${done}.`),
      refused.length > 0 &&
        h("p", `Your decision was not applied to ${plural(refused.length, "item")}:`),
    ),
    refused.length > 0 &&
      h(
        "ol.reviewed",
        refused.map((item) => line(item, results.get(item.id).error.message)),
      ),
  ];
}
