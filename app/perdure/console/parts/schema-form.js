// Controls made from a JSON Schema. The server checks the result; this only has to be faithful.

import { h } from "../lib/dom.js";
import { isObject, parse, pretty, visible } from "../lib/json.js";
import { field, select } from "./widgets.js";

/** Gives `{element, read}`. Whatever the person did not change is read back exactly as it was. */
export function editor(label, schema, initial, required = true) {
  schema = isObject(schema) ? schema : {};
  if (isObject(schema.properties) && (isObject(initial) || (initial === undefined && required))) {
    return group(schema, initial ?? {});
  }
  const [control, read] = controlFor(label, schema, initial);
  const shown = control.value;
  control.required = required && initial === undefined;
  return {
    element: field(visible(`${schema.title ?? label}`), control, schema.description),
    read() {
      if (control.value === shown) return initial;
      return control.value === "" && !required ? undefined : read(control.value);
    },
  };
}

function group(schema, initial) {
  const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);
  const names = new Set([...Object.keys(schema.properties), ...Object.keys(initial)]);
  const parts = [...names].map((name) => {
    const required = schema.required?.includes(name) ?? false;
    return { name, ...editor(name, own(schema.properties, name), own(initial, name), required) };
  });
  const shown = ({ name, element }) =>
    element.matches("label") ? element : h("fieldset", h("legend", visible(name)), element);
  return {
    element: h("div.fields", parts.map(shown)),
    read: () => Object.fromEntries(parts.map(({ name, read }) => [name, read()])),
  };
}

function controlFor(label, schema, initial) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (choices) {
    const name = (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice));
    const options = choices.map((choice) => [JSON.stringify(choice), name(choice)]);
    const control = select({}, [["", "Choose…"], ...options], JSON.stringify(initial));
    return [control, (text) => (text ? parse(text) : undefined)];
  }
  if (schema.type === "string") {
    const isLong = /\n|.{60}/.test(initial ?? "");
    return [isLong ? h("textarea", { rows: 4 }, initial) : h("input", { value: initial }), String];
  }
  const fromJson = (kind) => (text) => {
    try {
      return parse(text);
    } catch {
      throw new Error(`${label} is not ${kind}.`);
    }
  };
  if (schema.type === "number" || schema.type === "integer") {
    return [h("input", { inputmode: "decimal", value: pretty(initial) }), fromJson("a number")];
  }
  const attributes = { rows: 3, placeholder: "JSON", spellcheck: "false" };
  return [h("textarea.mono", attributes, pretty(initial)), fromJson("valid JSON")];
}
