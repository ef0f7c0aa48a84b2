// Numbers and times, for people.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const fractions = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const exact = new Intl.DateTimeFormat("en-GB", {
  ...{ year: "numeric", month: "short", day: "numeric", timeZoneName: "short" },
  ...{ hour: "2-digit", minute: "2-digit", second: "2-digit" },
});
const UNITS = Object.entries({ day: 86_400_000, hour: 3_600_000, minute: 60_000 });

export const count = (number) => compact.format(number);
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
export const bytes = (size) =>
  count(size)
    .replace(/B$/, "G")
    .replace(/[A-Z]?$/, " $&B");

export function money(usd) {
  if (usd == null) return "–";
  return usd > 0 && usd < 0.1 ? `$${fractions.format(usd)}` : cents.format(usd);
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const [unit, size] = UNITS.find(([, size]) => ms >= size);
  return `${(ms / size).toFixed(1)} ${{ day: "d", hour: "h", minute: "min" }[unit]}`;
}

export function ago(time) {
  const ms = Date.parse(time) - Date.now();
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ms) >= size) ?? [];
  if (!unit) return ms > 5000 ? "within a minute" : "just now";
  return relative.format(Math.trunc(ms / size), unit);
}

/** To the second, in the browser's time zone, which it names. */
export const exactly = (time) => exact.format(new Date(time));

export const plural = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** The stored agent, stored flow or workflow that an execution runs, if any. */
export const definitionOf = ({ agent, flow, workflow, workflow_version }) =>
  agent ?? flow ?? (workflow ? `${workflow}@${workflow_version}` : null);
