// The controls that resolve a pending item. Each takes the item, its draft, and `resolve(verb, body)`.

import { fill, h } from "../lib/dom.js";
import { exactly } from "../lib/format.js";
import { steady } from "../lib/steady.js";
import { findLackingRole, isUnknownOutcome } from "./items.js";
import { editor, readTextOrJson } from "./schema-form.js";
import { drafted, field, form, value } from "./widgets.js";

const FREE_TEXT = { type: "string" };
const MODELS_CALL = /(^|\/)turn\/\d+\/call\/\d+$/;

export const shownArguments = (item) => item.arguments !== null && value(item.arguments);

export function controls(item, draft, resolve) {
  if (isUnknownOutcome(item)) return unknownOutcome(item, draft, resolve);
  const accept = item.kind === "approval" ? approval : item.url ? link : answer;
  return [accept(item, draft, resolve), denial(item, draft, resolve)];
}

function approval(item, draft, resolve) {
  if (findLackingRole(item)) return shownArguments(item);
  const shown = h("div");
  const edit = h("button", { type: "button", onclick: toggle });
  const approve = steady(h("button.primary"));
  let edits = null;

  function show(isEditing) {
    edits = isEditing && editor("Arguments", item.response_schema, item.arguments, draft);
    fill(shown, edits ? edits.element : shownArguments(item));
    edit.textContent = edits ? "Discard edits" : "Edit";
    approve.textContent = edits ? "Approve with edits" : "Approve";
  }
  function toggle() {
    if (edits) draft.clear();
    else draft.set("isEditing", true);
    show(!edits);
    shown.querySelector("input, select, textarea")?.focus();
  }
  show(draft.get("isEditing"));
  const submit = () => resolve("approve", edits ? { arguments: edits.read() } : {});
  const isEditable = item.action && !Object.hasOwn(item.response_schema ?? {}, "const");
  return form(submit, shown, h("div.row", approve, isEditable && edit));
}

function answer(item, draft, resolve) {
  const schema = item.response_schema ?? (item.kind === "call" ? {} : FREE_TEXT);
  const isBare = item.kind === "ack" && !item.response_schema;
  const reply = isBare ? null : editor("Answer", schema, undefined, draft);
  return form(
    () => resolve("answer", { value: reply ? reply.read() : true }),
    shownArguments(item),
    reply?.element,
    h("div.row", steady(h("button.primary", reply ? "Answer" : "Acknowledge"))),
  );
}

/** A page to open. Its host is named, because somebody else's server may have chosen it. */
function link(item, draft, resolve) {
  const isOpenable = /^https?:\/\//i.test(item.url) && URL.canParse(item.url);
  const target = { href: item.url, target: "_blank", rel: "noopener noreferrer" };
  return form(
    () => resolve("answer", { value: true }),
    shownArguments(item),
    h(
      "div.row",
      isOpenable && h("a.button", target, `Open ${new URL(item.url).host}`),
      steady(h("button", "I have done that")),
    ),
  );
}

/** Says what follows from a denial, which depends on who asked. */
function explainDenial({ step, kind, action, arguments: given }) {
  if (MODELS_CALL.test(step)) return { hint: "The model is told the reason, and carries on." };
  if (kind === "approval" && !action && !step.endsWith("/@plan") && !given?.tasks) {
    return { hint: "The execution is told that it was not approved, and carries on." };
  }
  const hint = "Denying fails this step. The execution fails too, unless it handles that.";
  return { hint, isGrave: true };
}

function denial(item, draft, resolve) {
  const reason = drafted(h("input", { placeholder: "Optional" }), draft, "reason");
  const { hint, isGrave } = explainDenial(item);
  const submit = () => resolve("deny", { reason: reason.value || undefined });
  const row = h("div.inline", field("Reason to deny", reason), steady(h("button.danger", "Deny")));
  return h("div.denial", form(submit, row, h(isGrave ? "small.warning" : "small", hint)));
}

function listOutcomes({ late_result: late, retry_after }, hasEnded) {
  const succeeded = late?.status === "success" && "Not possible, because the call did succeed.";
  const mayStillRun =
    Date.parse(retry_after) > Date.now() &&
    `Not before ${exactly(retry_after)}, because the first try may be running until then.`;
  const ended = hasEnded && "Not possible, because the execution has ended.";
  const next = (words) => (hasEnded ? "This is only recorded: the execution has ended." : words);
  return [
    ["done", "It did happen", next("The call counts as a success. Nothing is sent again.")],
    [
      "failed",
      "It did not happen",
      next("The call counts as failed. Nothing is sent again."),
      succeeded,
    ],
    [
      "retry",
      "Send it again",
      "It goes with the same idempotency key. If the other system ignores that, it may happen twice.",
      succeeded || ended || mayStillRun,
    ],
  ];
}

function unknownOutcome(item, draft, resolve) {
  const choices = h("fieldset.choices");
  const result = drafted(h("textarea.growing", { rows: 1 }), draft, "result");
  const late = item.late_result?.status === "success" ? item.late_result.result : undefined;
  const usual =
    late === undefined ? "Optional." : "If you leave it empty, the late result is used.";
  const resultField = field("What it gave", result, `In words or as JSON. ${usual}`);
  const chosen = () => choices.querySelector(":checked:enabled")?.value;

  function choice([outcome, title, effect, obstacle]) {
    const checked = !obstacle && draft.get("outcome") === outcome;
    const state = { name: "outcome", value: outcome, checked, disabled: Boolean(obstacle) };
    const radio = h("input", { type: "radio", required: true, ...state });
    return h("label", radio, h("strong", title), h("small", obstacle || effect));
  }
  function show() {
    const legend = h("legend", "Look the call up in the other system. What happened?");
    fill(choices, legend, listOutcomes(item, item.hasEnded).map(choice));
    resultField.hidden = chosen() !== "done";
  }
  choices.addEventListener("change", () => {
    draft.set("outcome", chosen());
    resultField.hidden = chosen() !== "done";
  });
  show();
  const wait = Date.parse(item.retry_after) - Date.now();
  if (wait > 0) setTimeout(show, Math.min(wait + 100, 2 ** 31 - 1));

  function submit() {
    const given = chosen() === "done" && {
      result: result.value ? readTextOrJson(result.value) : late,
    };
    return resolve("answer", { value: { outcome: chosen(), ...given } });
  }
  const confirm = h("div.row", steady(h("button.primary", "Confirm")));
  return form(submit, shownArguments(item), choices, resultField, confirm);
}
