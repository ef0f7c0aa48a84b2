// Sessions, and one of them as the conversation that it was.

import { get, path, queryOf } from "../lib/api.js";
import { arrange, fill, h } from "../lib/dom.js";
import { clip, plural } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { coalesced, poll } from "../lib/live.js";
import * as ui from "../parts/widgets.js";

const PAGE = 30;
const REFRESH_MS = 3000;

export const addressOfSession = (name, user) =>
  path`#/sessions/${name}` + (user ? path`?user=${user}` : "");

/** An answer's feedback, if it has any. */
export function rating(feedback) {
  if (!feedback) return null;
  const { score, comment, given_by } = feedback;
  const [words, tone] =
    score < 0 ? ["rated down", "bad"] : score > 0 ? ["rated up", "good"] : ["rated neutral"];
  const badge = h("span.badge", { "data-tone": tone, title: `${score}, by ${given_by}` }, words);
  return h("span.row", badge, comment && h("q", visible(comment)));
}

const COLUMNS = [
  [
    "Session",
    (each) =>
      h("a", { href: addressOfSession(each.name, each.user) }, visible(each.title ?? each.name)),
    "subject",
  ],
  ["User", (each) => visible(each.user ?? "–")],
  ["Turns", (each) => each.turns, "number wide"],
  ["Last used", (each) => ui.time(each.updated_at), "number"],
];

export async function sessions({ query, signal }) {
  const results = h("div");
  let user = query.user;
  const load = (cursor) => get("sessions", { order: "recent", user, cursor, limit: 50 }, signal);
  const render = (items) =>
    items.length
      ? h("div.card.flush", ui.table(COLUMNS, items))
      : ui.empty(
          "No sessions",
          user ? "That user has none." : "An execution that names a session makes one.",
        );
  const search = coalesced(async () => {
    if (signal.aborted) return;
    history.replaceState(null, "", `#/sessions?${queryOf({ user })}`);
    fill(results, await ui.paged(load, render).catch(ui.problem));
  }, 250);
  const bar = ui.filterBar(
    (values) => search((user = values.user.trim())),
    ui.searchBox("user", "A user's id", user),
  );
  return [ui.heading("Sessions"), bar, fill(results, await ui.paged(load, render))];
}

/** It opens at the latest turns, and keeps those current. */
export async function session({ name, query: { user }, signal }) {
  const root = path`sessions/${name}`;
  const read = (cursor) =>
    get(`${root}/turns`, { user, order: "newest", cursor, limit: PAGE }, signal);
  const list = h("div.stack");
  /** By id, oldest first: `{state, element}`. */
  let shown = new Map();
  let cursor;

  function draw(turn) {
    const [state, known] = [JSON.stringify(turn), shown.get(turn.execution_id)];
    return [
      turn.execution_id,
      known?.state === state ? known : { state, element: exchange(turn, user) },
    ];
  }
  function show(entries) {
    shown = new Map(entries);
    arrange(
      list,
      [...shown.values()].map(({ element }) => element),
    );
    earlier.hidden = !cursor;
  }
  async function extend() {
    const page = await read(cursor);
    cursor = page.next_cursor;
    show([...page.items.toReversed().map(draw), ...shown]);
  }
  async function refresh() {
    const page = await read();
    // What lies before that page is kept. An edit may have replaced any turn since.
    const kept = [...shown.keys()].indexOf(page.items.at(-1)?.execution_id);
    if (kept < 0) cursor = page.next_cursor;
    show([...[...shown].slice(0, Math.max(kept, 0)), ...page.items.toReversed().map(draw)]);
  }

  const earlier = ui.form(extend, h("div.row", h("button", "Show earlier turns")));
  const [about] = await Promise.all([get(root, { user }, signal), extend()]);
  poll(REFRESH_MS, signal, refresh);
  const href = `#/executions?${queryOf({ session: name, user })}`;
  const summary = [about.title && name, user && `user ${user}`, plural(about.turns, "turn")];
  return [
    ui.heading(visible(about.title ?? name), h("a", { href }, "Its executions")),
    h("p.muted.about", visible(summary.filter(Boolean).join(" · "))),
    h("div.card.transcript", earlier, list),
  ];
}

function exchange(
  { execution_id: id, status, messages, answered_by, sources, feedback, created_at },
  user,
) {
  const results = new Map(messages.map((message) => [message.call_id, message.text]));
  const call = ({ id, name, arguments: given }) =>
    ui.disclosure(
      [h("span.mono", visible(name)), h("span.muted", clip(visible(given), 60))],
      () => [
        ui.section("Arguments", ui.code(given)),
        results.has(id) && ui.section("Result", ui.code(results.get(id))),
      ],
    );
  const bubble = ({ role, text, calls = [], media = [] }) =>
    h(
      "li",
      { "data-role": role },
      h("small", visible(role === "user" ? (user ?? "User") : (answered_by ?? "Assistant"))),
      text && ui.prose(text),
      media.length > 0 && h("small", plural(media.length, "attachment")),
      calls.map(call),
    );
  const cited = [...new Set(sources.map((source) => source.path ?? source.id))];
  return h(
    "article.stack.tight",
    h("ol.conversation", messages.filter(({ role }) => role !== "tool").map(bubble)),
    h(
      "footer.row",
      h("span.muted", ui.time(created_at)),
      status && h("a", { href: path`#/executions/${id}` }, "Open the execution"),
      status && status !== "completed" && ui.badge(status),
      cited.length > 0 && h("span.muted", visible(`From ${cited.join(", ")}`)),
      rating(feedback),
    ),
  );
}
