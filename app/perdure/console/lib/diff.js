// Comparing two JSON values line by line.

import { isObject, visible } from "./json.js";

/** Past this, the lines between the first and the last difference are all shown as changed. */
const MOST_CELLS = 4_000_000;

/** An outline like YAML, in which each line of a long text is a line of its own. */
export function outline(json, indent = "") {
  const isNested = (value) =>
    typeof value === "string"
      ? value.includes("\n")
      : (isObject(value) || Array.isArray(value)) && Object.keys(value).length > 0;
  if (!isNested(json)) return [indent + visible(JSON.stringify(json))];
  if (typeof json === "string") return json.split("\n").map((line) => indent + visible(line));
  return Object.entries(json).flatMap(([key, value]) => {
    const label = `${indent}${Array.isArray(json) ? "-" : `${visible(key)}:`}`;
    return isNested(value)
      ? [label, ...outline(value, `${indent}  `)]
      : outline(value, `${label} `);
  });
}

/** Gives `[sign, line]` for each line, where the sign is `-`, `+` or a space. */
export function diff(before, after) {
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shorter && before[head] === after[head]) head++;
  while (tail < shorter - head && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const middle = (lines) => lines.slice(head, lines.length - tail);
  return [
    ...signed(" ", before.slice(0, head)),
    ...align(middle(before), middle(after)),
    ...signed(" ", before.slice(before.length - tail)),
  ];
}

const signed = (sign, lines) => lines.map((line) => [sign, line]);

/** Keeps the longest common subsequence. */
function align(before, after) {
  if (before.length * after.length > MOST_CELLS)
    return [...signed("-", before), ...signed("+", after)];
  const common = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const isSame = before[i] === after[j];
      common[i][j] = isSame
        ? common[i + 1][j + 1] + 1
        : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const lines = [];
  let [i, j] = [0, 0];
  while (i < before.length && j < after.length) {
    if (before[i] === after[j]) (lines.push([" ", before[i++]]), j++);
    else if (common[i + 1][j] >= common[i][j + 1]) lines.push(["-", before[i++]]);
    else lines.push(["+", after[j++]]);
  }
  return [...lines, ...signed("-", before.slice(i)), ...signed("+", after.slice(j))];
}
