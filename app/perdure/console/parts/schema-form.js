// Controls made from a JSON Schema. The server checks the result; this only has to be faithful.

import { arrange, h } from "../lib/dom.js";
import { isObject, parse, pretty, visible } from "../lib/json.js";
import { field, select } from "./widgets.js";

const MAX_DEPTH = 6;
const MAX_LISTED = 30;

/**
 * Gives `{element, read}`. Whatever the person did not change is read back exactly as it was.
 * What they type is kept in `draft`, and comes back when the same editor is made again.
 */
export function editor(label, schema, initial, draft = new Map()) {
  return build({ root: schema, draft, label, schema, initial, path: [], isRequired: true });
}

function build(given) {
  const { schema, isNullable } = simplify(given.schema, given.root);
  const spec = { ...given, schema, isNullable };
  const { initial, path } = spec;
  const fits = (isOfType) => path.length < MAX_DEPTH && (initial == null || isOfType);
  if (isObject(schema.properties) && fits(isObject(initial))) return optional(spec, group);
  const isList = schema.type === "array" && isObject(schema.items) && !schema.prefixItems;
  if (isList && fits(Array.isArray(initial) && initial.length <= MAX_LISTED)) return list(spec);
  return leaf(spec);
}

/** Follows `$ref`, and sees through the ways in which a schema says "this, or null". */
function simplify(given, root) {
  let [schema, isNullable] = [isObject(given) ? given : {}, false];
  for (let hops = 0; hops < 10; hops++) {
    const { $ref, allOf, anyOf, oneOf, ...rest } = schema;
    const branches = anyOf ?? oneOf ?? allOf ?? [];
    const others = branches.filter((branch) => branch?.type !== "null");
    isNullable ||= others.length < branches.length;
    const inner = $ref ? follow($ref, root) : others.length === 1 && others[0];
    if (!isObject(inner)) break;
    schema = { ...inner, title: undefined, ...rest }; // a model's title is its class's name
  }
  const types = [schema.type].flat().filter((type) => type !== "null");
  isNullable ||= schema.nullable === true || types.length < [schema.type].flat().length;
  return { schema: { ...schema, type: types.length === 1 ? types[0] : undefined }, isNullable };
}

function follow(ref, root) {
  const [origin, ...names] = `${ref}`.split("/");
  const step = (part, name) => own(part, name.replaceAll("~1", "/").replaceAll("~0", "~"));
  return origin === "#" ? names.reduce(step, root) : undefined;
}

const own = (object, name) => (Object.hasOwn(object ?? {}, name) ? object[name] : undefined);
const titleOf = ({ schema, label }) => visible(`${schema.title ?? label}`);
const slot = ({ path }, aspect) => JSON.stringify([aspect, ...path]);
const asJson = (choice) => JSON.stringify(choice);
const asWords = (choice) => visible(typeof choice === "string" ? choice : asJson(choice));
/** What stands for "no value": null if that is allowed and leaving it out would say otherwise. */
const nothing = ({ isNullable, isRequired, initial }) =>
  isNullable && (isRequired || initial != null) ? null : undefined;

/** An object that may be absent is behind a checkbox, and gets its fields when that is ticked. */
function optional(spec, make) {
  if (!spec.path.length) return make(spec);
  const body = h("div");
  const element = h("fieldset", h("legend", titleOf(spec)), body);
  let fields = null;
  const show = (isGiven) => {
    if (isGiven) body.replaceChildren((fields ??= make(spec)).element);
    else body.replaceChildren();
  };
  const isFixed = spec.isRequired && !spec.isNullable;
  const checked = isFixed || (spec.draft.get(slot(spec, "given")) ?? spec.initial != null);
  const box = h("input", { type: "checkbox", checked });
  box.onchange = () => {
    spec.draft.set(slot(spec, "given"), box.checked);
    show(box.checked);
  };
  if (!isFixed) element.firstChild.replaceChildren(h("label.row", box, titleOf(spec)));
  show(checked);
  const absent = spec.initial === null ? null : nothing(spec);
  return { element, read: () => (box.checked ? fields.read() : absent) };
}

function group(spec) {
  const { schema, initial } = spec;
  const names = new Set([...Object.keys(schema.properties), ...Object.keys(initial ?? {})]);
  const parts = [...names].map((name) => ({
    name,
    ...build({
      ...spec,
      label: name,
      schema: own(schema.properties, name),
      initial: own(initial, name),
      path: [...spec.path, name],
      isRequired: schema.required?.includes(name) ?? false,
    }),
  }));
  return {
    element: h(
      "div.fields",
      parts.map((part) => part.element),
    ),
    read: () => Object.fromEntries(parts.map(({ name, read }) => [name, read()])),
  };
}

/** Each entry keeps its number when others are removed, so that its draft stays its own. */
function list(spec) {
  const { schema, initial, draft } = spec;
  const [body, entries] = [h("div.stack"), new Map()];
  let numbers = draft.get(slot(spec, "entries")) ?? [...(initial ?? []).keys()];
  let next = draft.get(slot(spec, "next")) ?? numbers.length;

  function entry(number) {
    const label = `${titleOf(spec)} ${number + 1}`;
    const own = { label, schema: schema.items, initial: initial?.[number], isRequired: true };
    const { element, read } = build({ ...spec, ...own, path: [...spec.path, number] });
    const onclick = () => change(numbers.filter((each) => each !== number));
    const remove = h(
      "button",
      { type: "button", onclick, "aria-label": `Remove ${label}` },
      "Remove",
    );
    return { element: h("div.inline", element, remove), read };
  }
  function show() {
    for (const number of numbers) if (!entries.has(number)) entries.set(number, entry(number));
    arrange(
      body,
      numbers.map((number) => entries.get(number).element),
    );
  }
  function change(wanted) {
    draft.set(slot(spec, "entries"), (numbers = wanted));
    draft.set(slot(spec, "next"), next);
    show();
    add.focus();
  }
  const onclick = () => change([...numbers, next++]);
  const add = h("button", { type: "button", onclick }, `Add to ${titleOf(spec)}`);
  show();
  const isLeftOut = () => !numbers.length && (initial === null || (!initial && !spec.isRequired));
  return {
    element: h("fieldset.stack", h("legend", titleOf(spec)), body, h("div.row", add)),
    read: () => (isLeftOut() ? initial : numbers.map((number) => entries.get(number).read())),
  };
}

function leaf(spec) {
  const { schema, initial, draft, isRequired, isNullable } = spec;
  const [control, convert] = chooseControl(spec);
  const shown = control.value;
  control.value = draft.get(slot(spec, "text")) ?? shown;
  control.addEventListener("input", () => draft.set(slot(spec, "text"), control.value));
  const needsValue = isRequired && !isNullable;
  control.required = needsValue && initial !== "";
  const notes = [
    spec.path.length > 0 && (needsValue ? "Required." : "Optional."),
    schema.default != null && `The default is ${asWords(schema.default)}.`,
    schema.description,
  ];
  control.ariaLabel = titleOf(spec);
  control.ariaDescription = notes.filter(Boolean).join(" ");
  return {
    element: field(titleOf(spec), control, control.ariaDescription),
    read() {
      if (control.value === shown && initial !== undefined) return initial;
      return control.value === "" && !needsValue ? nothing(spec) : convert(control.value);
    },
  };
}

/** Gives a control, and the function that turns its text into a value. */
function chooseControl(spec) {
  const { schema, initial, isNullable } = spec;
  const given = initial === null && isNullable ? undefined : initial;
  const fromJson = (kind) => (text) => {
    try {
      return parse(text);
    } catch {
      throw new Error(`${titleOf(spec)} is not ${kind}.`);
    }
  };
  const fixed = Object.hasOwn(schema, "const") ? [schema.const] : null;
  const choices = schema.enum ?? fixed ?? (schema.type === "boolean" ? [true, false] : null);
  if (choices) {
    const options = choices.map((choice) => [asJson(choice), asWords(choice)]);
    return [select({}, [["", "Choose…"], ...options], asJson(given)), fromJson("chosen")];
  }
  const placeholder = schema.default != null && asWords(schema.default);
  if (schema.type === "string") {
    const isOneLine = (schema.format || schema.pattern) && !/[\r\n]/.test(given ?? "");
    const line = () => h("input", { value: given, placeholder: placeholder || schema.format });
    return [isOneLine ? line() : h("textarea.growing", { rows: 1, placeholder }, given), String];
  }
  if (schema.type === "number" || schema.type === "integer") {
    const attributes = { inputmode: "decimal", value: pretty(given), placeholder };
    return [h("input", attributes), fromJson("a number")];
  }
  // With no schema to go by, a value keeps its kind, and words that are not JSON are text.
  const isOpen = !schema.type && !schema.properties;
  const attributes = { rows: 1, spellcheck: "false" };
  if (isOpen && typeof given === "string")
    return [h("textarea.growing", attributes, given), String];
  const isFree = isOpen && given === undefined;
  attributes.placeholder = placeholder || (isFree ? "Text or JSON" : "JSON");
  const control = h("textarea.growing.mono", attributes, pretty(given));
  return [control, isFree ? readTextOrJson : fromJson("valid JSON")];
}

/** Text that opens like an object or a list is meant as one, so a mistake in it is an error. */
export function readTextOrJson(text) {
  try {
    return parse(text);
  } catch {
    if (/^\s*[[{]/.test(text)) throw new Error("That begins like JSON, but is not valid JSON.");
    return text;
  }
}
