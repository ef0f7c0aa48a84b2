// How two JSON values differ.

import { diff, outline } from "../lib/diff.js";
import { h } from "../lib/dom.js";

const CONTEXT_LINES = 3;
const TAGS = { "-": "del", "+": "ins", " ": "span" };

export function changes(before, after) {
  const lines = diff(outline(before), outline(after));
  const isNearChange = (index) =>
    lines
      .slice(Math.max(index - CONTEXT_LINES, 0), index + CONTEXT_LINES + 1)
      .some(([sign]) => sign !== " ");
  const shown = lines.map(([sign, line], index) => {
    if (isNearChange(index)) return h(TAGS[sign], `${sign} ${line}`);
    return (index === 0 || isNearChange(index - 1)) && h("span.muted", "  …");
  });
  const isChanged = lines.some(([sign]) => sign !== " ");
  return isChanged
    ? h("pre.code.diff", { tabindex: 0 }, shown)
    : h("p.muted", "They are the same.");
}
