// Cost and tokens over time, by agent, model, user or route. Days are the browser's.

import { get, queryOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, money, tokens } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { chart, swatch } from "../parts/chart.js";
import { card, empty, heading, paged, stat, table } from "../parts/widgets.js";

const PERIODS = { "24 hours": [24, "hour"], "7 days": [7, "day"], "30 days": [30, "day"] };
const GROUPINGS = ["agent", "model", "user", "route"];
const STYLES = {
  day: { month: "short", day: "numeric" },
  hour: { weekday: "short", hour: "numeric" },
};
const UNNAMED = { flow: "(inline flows)", direct: "(plain requests)" };
const HOUR = 3_600_000;
const MAX_SERIES = 6;
const PAGE = 100;
const cost = (row) => row.cost_usd ?? 0;
const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);
const priced = (rows) => (rows.some((row) => row.cost_usd !== null) ? sum(rows, cost) : null);
const total = (name, rows) => sum(rows, (row) => row[name]);

function nameOf(row, grouping) {
  if (row[grouping] !== null) return visible(row[grouping]);
  return grouping === "agent" ? (UNNAMED[row.route] ?? `(${row.route} tasks)`) : `(no ${grouping})`;
}

export async function usage({ query, signal }) {
  try {
    return await report(query, Intl.DateTimeFormat().resolvedOptions().timeZone, signal);
  } catch (error) {
    if (error.status !== 422) throw error;
    return report(query, "UTC", signal); // not every Postgres knows the old names that browsers use
  }
}

async function report(query, timezone, signal) {
  const by = GROUPINGS.includes(query.by) ? query.by : "agent";
  const others = GROUPINGS.filter((grouping) => grouping !== by);
  const then = others.filter((other) => query.then?.split("-").includes(other));
  const period = Object.hasOwn(PERIODS, query.period) ? query.period : "7 days";
  const [length, interval] = PERIODS[period];
  const starts = listStarts(length, interval, timezone === "UTC");

  function read(groupings) {
    // What has no agent is told apart by its route.
    const [, ...then_by] = new Set(
      groupings.includes("agent") ? [...groupings, "route"] : groupings,
    );
    return get(
      "usage",
      { by, then_by, interval, timezone, since: starts[0].toISOString() },
      signal,
    );
  }
  // Split by model, an execution may count twice or not at all, so the totals are read by themselves.
  const reading = read([by]);
  const [whole, split] = await Promise.all([reading, then.length ? read([by, ...then]) : reading]);

  const link = (words, isCurrent, change) => {
    const href = `#/usage?${queryOf({ by, then: then.join("-"), period, ...change })}`;
    return h("a", { href, "aria-current": isCurrent && "true" }, words);
  };
  const switcher = (name, links) => h("nav.switcher", { "aria-label": name }, links);
  const top = [
    heading(
      "Usage",
      switcher(
        "by",
        GROUPINGS.map((each) => link(each, each === by, { by: each })),
      ),
      switcher(
        "period",
        Object.keys(PERIODS).map((each) => link(each, each === period, { period: each })),
      ),
    ),
    split.truncated &&
      h("p.problem", "These figures are incomplete, because there was too much to add up."),
  ];
  if (!whole.items.length) return [top, empty("No usage", "Nothing ran in this period.")];

  const toggle = (other) => {
    const wanted = others.filter((each) => then.includes(each) !== (each === other));
    return link(`and ${other}`, then.includes(other), { then: wanted.join("-") });
  };
  const label = (start) =>
    new Date(start).toLocaleString(undefined, { ...STYLES[interval], timeZone: timezone });
  const title = h("h2", `By ${interval} and ${by} `, h("span.muted", `in ${timezone}`));
  return [
    top,
    summary(whole.items, by, starts, label),
    h("header.heading", title, switcher("Split the rows", others.map(toggle))),
    await breakdown(split.items, [by, ...then], [interval, (group) => label(group.rows[0].start)]),
  ];
}

/** The last `length` hours or days, by the browser's clock, on which a day may have 23 or 25 hours. */
function listStarts(length, interval, isUtc) {
  const size = interval === "hour" ? HOUR : 24 * HOUR;
  return Array.from({ length }, (_, index) => {
    const [start, back] = [new Date(), length - 1 - index];
    if (isUtc) return new Date((Math.floor(start / size) - back) * size);
    if (interval === "hour") return new Date(start.setMinutes(0, 0, 0) - back * HOUR);
    return new Date(start.getFullYear(), start.getMonth(), start.getDate() - back);
  });
}

/** The dearest first. */
const group = (items, keyOf) =>
  [...Map.groupBy(items, keyOf)]
    .map(([name, rows]) => ({ name, rows }))
    .sort(
      (a, b) => sum(b.rows, cost) - sum(a.rows, cost) || sum(b.rows, tokens) - sum(a.rows, tokens),
    );

const exact = (name) => (group) => total(name, group.rows).toLocaleString("en");
const FIGURES = [
  ["Executions", exact("executions"), "number wide"],
  ["Requests", exact("model_requests"), "number wide"],
  ["Tokens in", exact("input_tokens"), "number wide"],
  ["Tokens out", exact("output_tokens"), "number wide"],
  ["Cost", (group) => money(priced(group.rows)), "number"],
];

function summary(items, by, starts, label) {
  const groups = group(items, (row) => nameOf(row, by));
  const series = groups.slice(0, MAX_SERIES);
  const others = groups.slice(MAX_SERIES).flatMap((group) => group.rows);
  if (others.length) series.push({ name: "others", rows: others });

  const bars = (of, format) => {
    const within = (start, rows) => rows.filter((row) => Date.parse(row.start) === start.getTime());
    const bucket = (start) => ({
      label: label(start),
      values: series.map(({ rows }) => sum(within(start, rows), of)),
    });
    return chart(
      series.map(({ name }) => name),
      starts.map(bucket),
      format,
    );
  };
  const name = (group) => [swatch(Math.min(groups.indexOf(group), MAX_SERIES)), group.name];
  const costs =
    priced(items) === null
      ? empty("No known prices", "Give a model a price in the configuration to see its cost.")
      : bars(cost, money);
  return [
    h(
      "div.stats",
      stat("Cost", money(priced(items))),
      stat("Model requests", count(total("model_requests", items))),
      stat("Tokens in", count(total("input_tokens", items))),
      stat("Tokens out", count(total("output_tokens", items))),
    ),
    h("div.halves", card("Cost", costs), card("Tokens", bars(tokens, count))),
    h("div.card.flush.totals", table([[by, name, "subject"], ...FIGURES], groups)),
  ];
}

/** A row for each interval and group, the latest first. */
function breakdown(items, groupings, when) {
  const keyOf = (row) => JSON.stringify([row.start, groupings.map((each) => nameOf(row, each))]);
  const startOf = ({ rows }) => Date.parse(rows[0].start);
  const groups = group(items, keyOf).sort((a, b) => startOf(b) - startOf(a));
  const names = groupings.map((each) => [each, ({ rows }) => nameOf(rows[0], each), "named"]);
  return paged(
    (first = 0) => ({
      items: groups.slice(first, first + PAGE),
      next_cursor: first + PAGE < groups.length ? first + PAGE : null,
    }),
    (shown) => h("div.card.flush.breakdown", table([when, ...names, ...FIGURES], shown)),
  );
}
