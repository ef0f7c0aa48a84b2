// A task's board: its criteria, cards and evidence, and a way to guide it.

import { get, path, post } from "../lib/api.js";
import { arrange, fill, h, painter } from "../lib/dom.js";
import { bytes, clip } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { coalesced } from "../lib/live.js";
import { may } from "../lib/session.js";
import { badge, card, code, disclosure, field, form, problem, prose } from "./widgets.js";

const LANES = {
  "To do": ["pending"],
  "Under way": ["running", "setback"],
  Done: ["completed", "skipped"],
  Stopped: ["blocked", "failed", "cancelled"],
};
const RETRY_MS = 3000;

export function board({ id, workspace }, trace, signal) {
  const [top, ledger, said] = [h("div.stack"), h("div"), h("div.stack")];
  const entries = new Map();
  const guide = guidance(id, () => load());
  const paint = painter(top);
  let seen;

  const load = coalesced(async () => {
    try {
      const state = await get(path`executions/${id}/board`, {}, signal);
      for (let page; page?.next_cursor !== null;) {
        page = await get(path`executions/${id}/evidence`, { cursor: entries.size }, signal);
        for (const evidence of page.items) entries.set(evidence.id, entry(evidence));
      }
      arrange(ledger, [...entries.values()]);
      paint([state, entries.size], () => [criteria(state, cite, workspace), lanes(state, cite)]);
      fill(said, listGuidance(state));
    } catch (error) {
      paint(error.message, () => problem(error));
      if (error.mayPass) setTimeout(load, RETRY_MS);
    }
  }, 300);

  function cite(evidenceId) {
    function onclick() {
      entries.get(evidenceId).open = true;
      entries.get(evidenceId).firstChild.focus();
    }
    return h("button.chip", { onclick, disabled: !entries.has(evidenceId) }, asText(evidenceId));
  }

  function update() {
    guide.hidden = Boolean(trace.ended) || !may("run");
    // A cancel or a failure ends the board with no patch.
    const latest = `${trace.revision} ${trace.status}`;
    if (seen !== latest) load();
    seen = latest;
  }
  const sides = h("div.halves", card("Evidence", ledger), card("Guidance", said, guide));
  return { element: h("div.stack", top, sides), update };
}

function criteria({ criteria, artifacts, obstacles }, cite, workspace) {
  const criterion = ({ status, text, reason, quote, evidence }) =>
    h(
      "li",
      badge(status),
      h(
        "div.stack.tight",
        prose(text),
        reason && h("div.muted", prose(reason)),
        quote && h("blockquote", prose(quote)),
        evidence.length > 0 && h("div.row", evidence.map(cite)),
      ),
    );
  const deliverable = (file) => {
    const href = path`#/workspaces/${workspace}?file=${file.path}`;
    const link = file.status === "missing" ? file.path : h("a", { href }, file.path);
    const size = file.bytes > 0 && h("span.muted", bytes(file.bytes));
    return h("li", badge(file.status), h("div.row", link, size));
  };
  return card(
    "Criteria and deliverables",
    h("ul.checks", Object.values(criteria).map(criterion), artifacts.map(deliverable)),
    obstacles.map((obstacle) => h("p.problem", asText(obstacle))),
  );
}

function lanes({ cards, checklist, phase, strategy, round }, cite) {
  const ticket = (work) =>
    h(
      "article.ticket.stack.tight",
      h("div.row", h("strong.mono", work.id), badge(work.status)),
      prose(work.objective),
      work.depends_on.length > 0 && h("small", `After ${work.depends_on.join(", ")}`),
      work.summary && h("div.muted", prose(work.summary)),
      work.setbacks.map((setback) => h("small", `Setback: ${asText(setback)}`)),
      work.claims.map(({ claim, evidence }) => h("small", asText(claim), " ", evidence.map(cite))),
    );
  const lane = ([title, statuses]) => {
    const within = Object.values(cards).filter((work) => statuses.includes(work.status));
    return h("div.lane", h("h3", `${title} · ${within.length}`), within.map(ticket));
  };
  const title = `Board · ${[strategy, `round ${round}`, phase].filter(Boolean).join(" · ")}`;
  const item = ({ text, done }) => h("li", badge(done ? "completed" : "pending"), prose(text));
  return card(
    title,
    checklist.length > 0 && h("ul.checks", checklist.map(item)),
    h("div.lanes", Object.entries(LANES).map(lane)),
  );
}

function entry({ id, kind, status, title, body, truncated }) {
  const summary = [h("span.mono", id), badge(status), clip(asText(title), 36)];
  const note = `${kind}: ${asText(title)}${truncated ? " (cut short)" : ""}`;
  return disclosure(summary, () => [h("small", note), code(body)]);
}

function listGuidance({ guidance, waiting_guidance: waiting, phase }) {
  const line =
    (status) =>
    ({ author, text }) =>
      h("li", badge(status), prose(author ? `${author}: ${text}` : text));
  const lines = [
    ...guidance.map(line("taken in")),
    ...waiting.map(line(phase === "ended" ? "unread" : "waiting")),
  ];
  return lines.length ? h("ul.checks", lines) : h("p.muted", "None has been sent.");
}

function guidance(id, onSent) {
  const text = h("textarea", { rows: 2, required: true, maxlength: 8000 });
  async function send() {
    await post(path`executions/${id}/guidance`, { text: text.value });
    text.value = "";
    onSent();
  }
  return form(send, field("Tell the task", text), h("div.row", h("button", "Send guidance")));
}
