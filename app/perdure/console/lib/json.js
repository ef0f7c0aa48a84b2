// JSON that survives being shown and edited.

const INVISIBLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u200b\u202a-\u202e\u2066-\u2069\ufeff]/g;

/** Keeps the digits of integers past 2^53. Rounding one could refund somebody else's order. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context
      ? JSON.rawJSON(context.source)
      : value,
  );

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

export const pretty = (value) => JSON.stringify(value, null, 2);

/** Spells out the characters that would hide or reorder what a person is about to approve. */
export const visible = (text) =>
  text.replace(INVISIBLE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const asText = (value) => visible(typeof value === "string" ? value : (pretty(value) ?? ""));
