// Inbox items as cards. A card is one item's for good: once that is resolved, by whomever, the card
// keeps its place and its height and says what was decided. So no click can reach another item.

import { get, path, post } from "../lib/api.js";
import { fill, h, painter } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { coalesced, onInboxChange } from "../lib/live.js";
import { draft as openDraft, may, session } from "../lib/session.js";
import { controls, shownArguments } from "./answers.js";
import { findLackingRole, isUnknownOutcome, kindOf, mayAnswer, outcome, titleOf } from "./items.js";
import { problem, prose, time, value } from "./widgets.js";

const MOST_OPEN = 20;
const ENDED = ["completed", "failed", "cancelled"];

/** The cards of one execution's items. Events carry them redacted, so the inbox is asked. */
export function questions(id, signal) {
  const [list, more, cards] = [h("div.stack"), h("div.outcome"), new Map()];

  const refresh = coalesced(async () => {
    const query = { execution_id: id, status: "pending", limit: MOST_OPEN };
    const { items, total } = await get("inbox", query, signal);
    const isListed = new Set(items.map((item) => item.id));
    const others = [...cards].filter(([id, card]) => card.mayChange() && !isListed.has(id));
    const changed = await readItems(
      others.map(([id]) => id),
      signal,
    );
    for (const item of [...changed, ...items]) {
      if (!cards.has(item.id)) cards.set(item.id, question(item, signal));
      cards.get(item.id).update(item);
      if (!cards.get(item.id).element.parentNode) list.append(cards.get(item.id).element);
    }
    const href = path`#/inbox?execution_id=${id}`;
    const rest = total - items.length;
    fill(more, rest > 0 && h("a", { href }, `${plural(rest, "more item")} in the inbox`));
  }, 100);

  onInboxChange(signal, refresh, (change) => change.execution_id === id);
  refresh();
  return { element: h("div.stack.questions", list, more) };
}

/** Reads items by id, as many to a request as fit in an address. */
export async function readItems(ids, signal) {
  const items = [];
  for (let start = 0; start < ids.length; start += 100) {
    items.push(...(await get("inbox", { id: ids.slice(start, start + 100) }, signal)).items);
  }
  return items;
}

/**
 * Gives `{element, update(item), mayChange()}`. `onResolved` gets the item after a decision here.
 * `makeNext()` may give a button, which then takes the place of the one that was pressed.
 */
export function question(initial, signal, { onResolved, makeNext } = {}) {
  const title = h("h2", { tabindex: -1 });
  const [body, notice] = [h("div.stack"), h("div.outcome")];
  const draft = openDraft(initial.id);
  const paint = painter(body);
  let [item, isOwnDecision, isSending, hasEnded] = [initial, false, false, false];

  function update(latest) {
    if (item.status !== "pending" && latest.status === "pending") return; // an older read
    item = latest;
    if (isSending) return; // or our own decision could be shown as somebody else's
    const hadFocus = body.contains(document.activeElement);
    if (item.status !== "pending") {
      element.style.minHeight ||= `${element.offsetHeight}px`;
      draft.clear();
    }
    element.ariaLabel = `${item.status === "pending" ? "Pending" : "Resolved"} ${kindOf(item)}`;
    element.dataset.status = item.status;
    fill(title, headlineOf(item));
    paint([item.status, item.late_result, item.claimed_by, hasEnded], render);
    if (hadFocus && !body.contains(document.activeElement)) {
      ((isOwnDecision && body.querySelector("button")) || title).focus({ preventScroll: true });
    }
  }

  function render() {
    if (item.status === "pending") {
      const form = mayAnswer(item)
        ? controls({ ...item, hasEnded }, draft, resolve)
        : shownArguments(item);
      return [conditions(item), lateResult(item), form];
    }
    const next = makeNext && h("div.row", makeNext());
    const ending = isOwnDecision ? [next, outcome(item)] : [outcome(item), next];
    return [conditions(initial), lateResult(item), shownArguments(item), ending];
  }

  async function resolve(verb, given) {
    if (isSending) return;
    isSending = true;
    fill(notice);
    try {
      const sent = await decide(item, verb, given, signal);
      [item, isOwnDecision] = [sent.item, !sent.refusal];
      if (sent.refusal && item.status === "pending") throw sent.refusal;
      fill(notice, sent.refusal && problem(sent.refusal));
      onResolved?.(item);
    } finally {
      isSending = false;
      update(item);
    }
  }

  const prompt = item.prompt !== null && (item.action || item.title) && prose(item.prompt);
  const element = h("section.card.question", header(item), title, prompt, body, notice);
  update(item);
  if (isUnknownOutcome(item) && item.status === "pending" && may("read")) {
    get(path`executions/${item.execution_id}`, {}, signal).then(({ status }) => {
      hasEnded = ENDED.includes(status);
      update(item);
    });
  }
  const mayChange = () =>
    item.status === "pending" || (isUnknownOutcome(item) && !item.late_result);
  return { element, update, mayChange };
}

/** Sends a decision, and gives the item as it then is, with a `refusal` if it may not have counted. */
async function decide(item, verb, given, signal) {
  const tooLate = new Error(
    "Your decision was not applied, because the item was already resolved.",
  );
  try {
    // The server accepts an answer that repeats somebody else's, and leaves the item as it is.
    const resolved = await post(path`inbox/${item.id}/${verb}`, given);
    return { item: resolved, refusal: resolved.resolved_by_id !== session.caller.id && tooLate };
  } catch (error) {
    if (!error.mayPass && error.status !== 409) throw error;
    const latest = await get(path`inbox/${item.id}`, {}, signal);
    const isOpen = latest.status === "pending";
    if (error.mayPass) {
      const fate = isOpen
        ? "The item is still open, so try again."
        : "This is how the item stands.";
      return { item: latest, refusal: new Error(`No reply came to your decision. ${fate}`) };
    }
    return { item: latest, refusal: isOpen ? error : tooLate };
  }
}

const headlineOf = (item) =>
  isUnknownOutcome(item) ? `Did this happen? ${titleOf(item)}` : titleOf(item);

function header(item) {
  const isOpen = item.status === "pending";
  return h(
    "header.row",
    h("span.badge", { "data-tone": isUnknownOutcome(item) ? "bad" : "held" }, kindOf(item)),
    item.title && h("span.mono", item.action),
    item.user && h("span", `for ${visible(item.user)}`),
    h("span.muted", "asked ", time(item.created_at)),
    isOpen && item.expires_at && h("span.muted.expiry", "expires ", time(item.expires_at)),
  );
}

function conditions(item) {
  if (item.status !== "pending") return null;
  const { required_roles: roles, not_requester, claimed_by } = item;
  const said = [
    !mayAnswer(item) && "This key can only look. Deciding needs the scope approve.",
    roles.length > 0 && `Approving needs the role ${roles.join(" and ")}.`,
    mayAnswer(item) && findLackingRole(item) && "This key lacks it, and can only deny.",
    not_requester && "Whoever started the execution cannot approve.",
    claimed_by && "A program has taken this call, and may be running it.",
  ].filter(Boolean);
  return said.length > 0 && h("p.muted", said.join(" "));
}

function lateResult({ late_result: late, value: found }) {
  if (!late) return null;
  const isSuccess = late.status === "success";
  const isContrary = found && isSuccess !== (found.outcome === "done");
  return h(
    "div.verdict",
    { role: "status", "data-tone": isSuccess && !isContrary ? "good" : "bad" },
    h("strong", `Its result came late: the call ${isSuccess ? "succeeded" : "failed"}.`),
    isContrary && h("p", "That is not what was decided, so check the other system."),
    value(late.error?.message ?? late.result),
  );
}
