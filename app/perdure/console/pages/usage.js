// Cost and tokens over time, by agent, model or route.

import { get, queryOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, money, tokens } from "../lib/format.js";
import { chart, swatch } from "../parts/chart.js";
import { card, empty, heading, stat, table } from "../parts/widgets.js";

const [HOUR, DAY] = [3_600_000, 86_400_000];
const PERIODS = { "24 hours": [24, HOUR], "7 days": [7, DAY], "30 days": [30, DAY] };
const MAX_SERIES = 6;
const cost = (row) => row.cost_usd ?? 0;
const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);
const priced = (rows) => (rows.some((row) => row.cost_usd !== null) ? sum(rows, cost) : null);

export async function usage({ query, signal }) {
  const by = query.by ?? "agent";
  const period = Object.hasOwn(PERIODS, query.period) ? query.period : "7 days";
  const [length, size] = PERIODS[period];
  const first = (Math.floor(Date.now() / size) - length + 1) * size;
  const starts = Array.from({ length }, (_, index) => first + index * size);
  const asked = {
    by,
    interval: size === DAY ? "day" : "hour",
    since: new Date(first).toISOString(),
  };
  const { items, truncated } = await get("usage", asked, signal);

  const switcher = (name, choices) => {
    const link = (choice) => {
      const href = `#/usage?${queryOf({ by, period, [name]: choice })}`;
      return h("a", { href, "aria-current": { by, period }[name] === choice && "true" }, choice);
    };
    return h("nav.switcher", { "aria-label": name }, choices.map(link));
  };
  const tools = [
    switcher("by", ["agent", "model", "route"]),
    switcher("period", Object.keys(PERIODS)),
  ];
  return [
    heading("Usage", tools),
    truncated && h("p.problem", "There is too much to add up, so the oldest are left out."),
    items.length
      ? report(items, by, starts, size)
      : empty("No usage", "Nothing ran in this period."),
  ];
}

function report(items, by, starts, size) {
  const groups = [...Map.groupBy(items, (row) => row.name ?? "(none)")]
    .map(([name, rows]) => ({ name, rows }))
    .sort(
      (a, b) => sum(b.rows, cost) - sum(a.rows, cost) || sum(b.rows, tokens) - sum(a.rows, tokens),
    );
  const series = groups.slice(0, MAX_SERIES);
  const others = groups.slice(MAX_SERIES).flatMap((group) => group.rows);
  if (others.length) series.push({ name: "others", rows: others });

  const style =
    size === DAY ? { month: "short", day: "numeric", timeZone: "UTC" } : { hour: "numeric" };
  const bars = (of, format) => {
    const bucket = (start) => ({
      label: new Date(start).toLocaleString(undefined, style),
      values: series.map(({ rows }) =>
        sum(
          rows.filter((row) => Date.parse(row.start) === start),
          of,
        ),
      ),
    });
    return chart(
      series.map(({ name }) => name),
      starts.map(bucket),
      format,
    );
  };
  const total = (name) => (group) => count(sum(group.rows, (row) => row[name]));
  const name = (group) => [swatch(Math.min(groups.indexOf(group), MAX_SERIES)), group.name];
  const columns = [
    [by, name, "subject"],
    ["Executions", total("executions"), "number"],
    ["Requests", total("model_requests"), "number wide"],
    ["Tokens in", total("input_tokens"), "number wide"],
    ["Tokens out", total("output_tokens"), "number wide"],
    ["Cost", (group) => money(priced(group.rows)), "number"],
  ];
  const costs =
    priced(items) === null
      ? empty("No known prices", "Give a model a price in the configuration to see its cost.")
      : bars(cost, money);
  return [
    h(
      "div.stats",
      stat("Cost", money(priced(items))),
      stat("Model requests", total("model_requests")({ rows: items })),
      stat("Tokens in", total("input_tokens")({ rows: items })),
      stat("Tokens out", total("output_tokens")({ rows: items })),
    ),
    h("div.halves", card("Cost", costs), card("Tokens", bars(tokens, count))),
    h("div.card.flush", table(columns, groups)),
  ];
}
