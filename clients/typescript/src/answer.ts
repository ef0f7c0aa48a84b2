/** Folding events into the answer so far. It does no I/O, so it works with any source of events. */

import type { Event, Status } from "./types.js";

/** A `T` that is still being written: fields may be missing, and any string may be cut short. */
export type DeepPartial<T> = T extends string
  ? string
  : T extends (infer Item)[]
    ? DeepPartial<Item>[]
    : T extends object
      ? { [Key in keyof T]?: DeepPartial<T[Key]> }
      : T;

/** An event, and the answer as it stands after it. Later events do not change it. */
export type Update<T> = { event: Event; text: string } & (
  | { status: "completed"; data: T }
  | { status: Exclude<Status, "completed">; data: DeepPartial<T> | undefined }
);

type Draft = { text: string; data: unknown };
const BLANK: Draft = { text: "", data: undefined };

export class Answer<T = unknown> {
  #steps = new Map<string | null, Draft>();
  #shown: string | null = null;
  #status: Status = "queued";

  apply(event: Event): Update<T> {
    const { text, data } = this.#steps.get(event.step) ?? BLANK;
    switch (event.type) {
      case "text.delta":
        this.#write(event, { text: text + event.delta, data });
        break;
      case "field.delta": {
        const longer = (old: unknown) => `${old ?? ""}${event.delta}`;
        this.#write(event, { text, data: changed(data, event.segments, longer) });
        break;
      }
      case "field.done":
        this.#write(event, { text, data: changed(data, event.segments, () => event.value) });
        break;
      case "stream.reset":
        this.#steps.delete(event.step);
        break;
      case "execution.started":
      case "execution.resumed":
        this.#status = "running";
        break;
      case "execution.waiting":
        this.#status = "waiting";
        break;
      case "execution.completed":
      case "execution.failed":
      case "execution.cancelled": {
        const { status, text, data } = event.execution;
        return { event, status, text: text ?? "", data: data ?? undefined } as Update<T>;
      }
    }
    return { event, status: this.#status, ...(this.#steps.get(this.#shown) ?? BLANK) } as Update<T>;
  }

  #write(event: { step: string | null; answer: boolean }, draft: Draft): void {
    if (!event.answer) return;
    this.#steps.set(event.step, draft);
    this.#shown = event.step;
  }
}

/** A copy that shares all but the containers on the path. */
function changed(
  node: unknown,
  [head, ...rest]: readonly (string | number)[],
  change: (old: unknown) => unknown,
): unknown {
  if (head === undefined) return change(node);
  if (typeof head === "number") {
    const items: unknown[] = Array.isArray(node) ? [...node] : [];
    items[head] = changed(items[head], rest, change);
    return items;
  }
  // A model may write the key `__proto__` or `constructor`, which must stay plain data.
  const fields = (node ?? {}) as Record<string, unknown>;
  const old = Object.hasOwn(fields, head) ? fields[head] : undefined;
  return { ...fields, [head]: changed(old, rest, change) };
}
