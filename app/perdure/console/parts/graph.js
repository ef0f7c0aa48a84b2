// Nodes and edges, drawn with the status of each node.

import { h, svg } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { layOut } from "../lib/layers.js";
import { tone } from "./widgets.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [196, 48, 224, 84, 44];

/** Gives `{element, mark}`. `mark(statusOf)` colours the nodes, by their place. */
export function graph({ nodes, edges }) {
  const cells = layOut(
    nodes.map((node) => node.place),
    edges,
  );
  const columns = [0, ...[...cells.values()].map((cell) => cell.column)];
  const [left, right] = [Math.min(...columns), Math.max(...columns)];
  const depth = Math.max(0, ...[...cells.values()].map((cell) => cell.row));
  const at = (place) => {
    const { row, column } = cells.get(place);
    return { x: MARGIN + (column - left) * ACROSS, y: 8 + row * DOWN };
  };
  const boxes = nodes.map((node) => box(node, at(node.place)));
  const width = 2 * MARGIN + (right - left) * ACROSS + WIDTH;
  const height = 16 + depth * DOWN + HEIGHT;
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, "--width": `${width}px`, role: "list" },
    edges.map((edge) => line(edge, at(edge.source), at(edge.target))),
    boxes.map(({ element }) => element),
  );
  const element = h("div.graph", { tabindex: 0, role: "group", "aria-label": "Graph" }, drawing);
  const centre = () => (element.scrollLeft = (element.scrollWidth - element.clientWidth) / 2);
  new ResizeObserver(centre).observe(element);
  return {
    element,
    mark: (statusOf) => boxes.forEach(({ place, mark }) => mark(statusOf(place))),
  };
}

function box({ place, kind, id, detail }, { x, y }) {
  const title = visible(id ?? (detail || kind));
  const state = svg("text.state", { x: WIDTH - 12, y: 37 });
  const element = svg(
    "g.node",
    { transform: `translate(${x} ${y})`, role: "listitem" },
    svg("title", `${kind} ${detail}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: kind === "trigger" ? 18 : 8 }),
    svg("text.title", { x: 12, y: 20 }, clip(title, 22)),
    svg("text", { x: 12, y: 37 }, clip(id && detail ? `${kind} ${detail}` : kind, 16)),
    state,
  );
  function mark(status) {
    element.dataset.tone = tone(status) ?? "";
    element.ariaLabel = `${title}: ${status ?? "not started"}`;
    state.textContent = status ?? "";
  }
  return { place, element, mark };
}

function line({ label, fires }, from, to) {
  const { d, x, y } = to.y <= from.y ? loop(from, to) : descent(from, to);
  const text = label && svg("text", { x, y }, clip(visible(label), 22));
  return svg("g.edge", { "data-fires": fires }, svg("path", { d }), text);
}

/** Gives the path, and a point for its label. One that skips rows keeps to the gap beside them. */
function descent(from, to) {
  const [x2, y2, bend] = [to.x + WIDTH / 2, to.y, to.y - (DOWN - HEIGHT)];
  const arrival = (x) => `V${bend}C${x} ${y2 - 10} ${x2} ${bend + 6} ${x2} ${y2}m-4 -5l4 5l4 -5`;
  if (to.y - from.y === DOWN) {
    const x = from.x + WIDTH / 2;
    return { d: `M${x} ${bend}${arrival(x)}`, x: (x + x2) / 2, y: (bend + y2) / 2 + 2 };
  }
  const gap = (ACROSS - WIDTH) / 2;
  const [side, out] = to.x < from.x ? [from.x, -gap] : [from.x + WIDTH, gap];
  const d = `M${side} ${from.y + HEIGHT / 2}q${out} 0 ${out} ${gap}${arrival(side + out)}`;
  return { d, x: side + out, y: from.y + HEIGHT + 20 };
}

function loop(from, to) {
  const [y1, y2, x] = [from.y + HEIGHT / 2, to.y + HEIGHT / 2, Math.min(from.x, to.x) - MARGIN];
  return { d: `M${from.x} ${y1}C${x} ${y1} ${x} ${y2} ${to.x} ${y2}m-5 -4l5 4l-5 4`, x, y: y1 };
}
