// Lays a directed graph out in rows, from the top down.

/** Gives each node's `{row, column}`. Columns are centred on 0. An edge that loops is ignored. */
export function layOut(places, edges) {
  const onward = new Map(places.map((place) => [place, []]));
  for (const { source, target } of edges) onward.get(source).push(target);

  const order = topological(places, onward);
  const rank = new Map(order.map((place, index) => [place, index]));
  const cells = new Map(places.map((place) => [place, { row: 0, column: 0, above: [] }]));
  for (const place of order) {
    const cell = cells.get(place);
    for (const target of onward.get(place).filter((to) => rank.get(to) > rank.get(place))) {
      const below = cells.get(target);
      below.row = Math.max(below.row, cell.row + 1);
      below.above.push(cell);
    }
  }

  const rows = [];
  for (const cell of cells.values()) (rows[cell.row] ??= []).push(cell);
  for (const row of rows) spread(row);
  return cells;
}

/** Depth first, with a stack of its own, since a flow may be thousands of steps long. */
function topological(places, onward) {
  const [seen, finished] = [new Set(), []];
  const stack = [[null, places.values()]];
  while (stack.length) {
    const [place, targets] = stack.at(-1);
    const { done, value } = targets.next();
    if (done) finished.push(stack.pop() && place);
    else if (!seen.has(value) && seen.add(value)) stack.push([value, onward.get(value).values()]);
  }
  return finished.slice(0, -1).reverse();
}

/** Puts each cell under those that lead to it, as near as its neighbours allow. */
function spread(row) {
  const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length || 0;
  for (const cell of row) cell.wanted = mean(cell.above.map((parent) => parent.column));
  row.sort((a, b) => a.wanted - b.wanted);
  let free = -Infinity;
  for (const cell of row) free = (cell.column = Math.max(cell.wanted, free)) + 1;
  const drift = mean(row.map((cell) => cell.column - cell.wanted));
  for (const cell of row) cell.column -= drift;
}
