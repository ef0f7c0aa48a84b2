// A trace's spans as nested rows on one time axis. Each opens to show what went in and came out.

import { arrange, fill, h, refill } from "../lib/dom.js";
import { count, duration, exactly, money, tokens } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { verdictOf } from "./items.js";
import { badge, facts, prose, section, tone, value } from "./widgets.js";

const PAGE = 300;

/**
 * Gives `{element, update}`. It shows the latest spans, and earlier ones on request.
 * `toolsOf(span)` gives the controls that go below an open row.
 */
export function timeline(trace, toolsOf) {
  let most = PAGE;
  const rows = new WeakMap();
  const list = h("ol.timeline");
  const onclick = () => update((most += PAGE));
  const earlier = h("button", { onclick, hidden: true }, "Show earlier steps");

  function update() {
    const now = trace.ended ? trace.now : Math.max(Date.now(), trace.now);
    const shown = inTreeOrder(trace.roots, withParents(trace.spans.slice(-most))).map((span) => {
      if (!rows.has(span)) rows.set(span, row(span, toolsOf));
      return rows.get(span)(trace.start, now);
    });
    earlier.hidden = trace.spans.length <= most;
    arrange(list, shown);
  }
  return { element: h("div.stack", earlier, list), update };
}

function withParents(spans) {
  const all = new Set();
  for (let span of spans) for (; span && !all.has(span); span = span.parent) all.add(span);
  return all;
}

/** Those of the spans and their descendants that are shown, each followed by its children. */
function inTreeOrder(spans, shown) {
  const own = spans.filter((span) => shown.has(span));
  return own.flatMap((span) => [span, ...inTreeOrder(span.children, shown)]);
}

/** A map's item has no events of its own, so it lasts as long as what is within it. */
function endOf(span, now) {
  if (span.type !== "item") return span.end ?? now;
  return span.children.reduce((end, child) => Math.max(end, endOf(child, now)), span.start);
}

/** Gives a function that brings the row up to date, and returns it. */
function row(span, toolsOf) {
  const [summary, body, bar, took] = [h("summary"), h("div.stack"), h("i"), h("span.number")];
  const tools = h("div.stack");
  function describe() {
    if (!details.open) return;
    refill(body, DETAILS[span.type](span));
    if (!tools.firstChild) fill(tools, toolsOf(span));
  }
  const details = h("details", { ontoggle: describe }, summary, h("div.stack", body, tools));
  const place = { "aria-level": span.depth + 1, "--depth": span.depth };
  const element = h("li", { "data-type": span.type, ...place }, details);
  let drawn;

  return (start, now) => {
    const [whole, ms] = [Math.max(now - start, 1), endOf(span, now) - span.start];
    bar.style.setProperty("--from", (span.start - start) / whole);
    bar.style.setProperty("--share", ms / whole);
    took.textContent = duration(ms);
    if (drawn === span.version) return element;
    drawn = span.version;
    bar.dataset.tone = tone(span.status) ?? "";
    const usage = span.account?.usage;
    fill(
      summary,
      h("span.kind", span.item?.kind ?? span.type),
      h(
        "span.what",
        h("strong", asText(span.title)),
        span.attempt > 1 && h("span.muted", `try ${span.attempt}`),
        h("span.muted.mono", span.step),
      ),
      h("span.track.wide", bar),
      h("span.number.wide", usage && `${count(tokens(usage))} tok`),
      h("span.number.wide", usage?.cost_usd != null && money(usage.cost_usd)),
      took,
      h("span.end", span.status && badge(span.status)),
      span.reason && h("span.reason", asText(span.reason)),
    );
    describe();
    return element;
  };
}

const given = (title, json) => json != null && json !== "" && section(title, value(json));

const DETAILS = {
  model: ({ reasoning, text, withdrawn, account }) => [
    reasoning && section("Reasoning", h("div.muted", prose(reasoning))),
    given(withdrawn ? `Text, withdrawn (${withdrawn})` : "Text", text),
    account &&
      facts([
        ["Model", `${account.model ?? account.alias} (${account.provider})`],
        ["Tokens", `${account.usage.input_tokens} in, ${account.usage.output_tokens} out`],
        ["Cost", money(account.usage.cost_usd)],
        ["First event", account.first_event_seconds?.toFixed(3).concat(" s")],
        ["Finish reason", account.finish_reason ?? undefined],
      ]),
  ],
  action: ({ record }) => [
    given("Arguments", record.arguments),
    given("Result", record.result),
    section(
      "Record",
      facts([
        ["Effect", record.effect ?? undefined],
        ["Tries", record.tries],
        ["Approved by", record.approved_by ?? undefined],
        ["Sandbox", record.isolation?.provider],
        ["Artifacts", record.artifacts.map((file) => file.path).join("\n") || undefined],
        ["Idempotency key", record.id],
      ]),
    ),
  ],
  inbox: ({ item }) => [
    given("Prompt", item.prompt),
    given("Asked with", item.original_arguments),
    asText(item.arguments) !== asText(item.original_arguments) &&
      given("Edited to", item.arguments),
    given("Answer", item.value),
    item.status !== "pending" &&
      given("Outcome", `${verdictOf(item)} · ${exactly(item.resolved_at)}`),
  ],
  step: (span) => [given("Output", span.value), facts([["Defined at", span.place]])],
  item: (span) => facts([["Steps under", span.step]]),
  note: ({ event: { id, execution_id, step, ...rest } }) => value(rest),
};
