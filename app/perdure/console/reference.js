// /docs: the API reference, drawn from openapi.json.

import { fill, h } from "./lib/dom.js";
import { card, disclosure, heading, section } from "./parts/widgets.js";

const api = await (await fetch("openapi.json")).json();
const nameOf = (schema) => schema.$ref.split("/").at(-1);
const resolve = (schema) => (schema.$ref ? api.components.schemas[nameOf(schema)] : schema);
const choicesOf = (schema) => schema.anyOf ?? schema.oneOf;

const described = (text = "") =>
  text &&
  h(
    "p.muted",
    text.split("`").map((part, index) => (index % 2 ? h("code.mono", part) : part)),
  );

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema);
  if (choicesOf(schema)) return choicesOf(schema).map(typeOf).join(" | ");
  if (schema.enum || "const" in schema) {
    return (schema.enum ?? [schema.const]).map((value) => JSON.stringify(value)).join(" | ");
  }
  return schema.type === "array" ? `[${typeOf(schema.items ?? {})}]` : (schema.type ?? "any");
}

/** The named schemas that this one is made of. */
function partsOf(schema) {
  if (schema.$ref) return [schema];
  return (choicesOf(schema) ?? [schema.items ?? schema.additionalProperties ?? []].flat()).flatMap(
    partsOf,
  );
}

/** Each named schema opens on request, since some contain themselves. */
const nested = (schema) =>
  partsOf(schema).map((part) => disclosure(nameOf(part), () => shape(part)));

function member(name, schema, required, description = schema.description) {
  const fallback = schema.default ?? schema["x-default"];
  const usual = fallback != null && ` = ${JSON.stringify(fallback)}`;
  return [
    h("dt.mono", name, required && h("small", " required")),
    h("dd", h("span.mono", typeOf(schema), usual), described(description), nested(schema)),
  ];
}

function shape(reference) {
  const schema = resolve(reference);
  const members = Object.entries(schema.properties ?? {}).map(([name, property]) =>
    member(name, property, schema.required?.includes(name)),
  );
  return [
    described(schema.description),
    members.length ? h("dl.facts", members) : [h("span.mono", typeOf(schema)), nested(schema)],
  ];
}

const bodies = ({ content = {} }) =>
  Object.entries(content).map(([type, { schema = {} }]) =>
    disclosure([h("span.mono", typeOf(schema)), h("span.muted", type)], () => shape(schema)),
  );

function operation({ method, path, summary, description, parameters, ...rest }) {
  const parameter = (p) => member(`${p.name} (${p.in})`, p.schema, p.required, p.description);
  const title = [h("span.method", method), h("span.mono", path), h("span.muted", summary)];
  return disclosure(title, () => [
    described(description),
    rest["x-scopes"] && h("p.muted", `Needs the scope ${rest["x-scopes"].join(" or ")}.`),
    parameters && section("Parameters", h("dl.facts", parameters.map(parameter))),
    rest.requestBody && section("Body", bodies(rest.requestBody)),
    Object.entries(rest.responses).map(([status, response]) =>
      section(status, [described(response.description), bodies(response)]),
    ),
  ]);
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => ({ ...details, method, path })),
);
const groups = [...Map.groupBy(operations, ({ tags }) => tags?.[0] ?? "other")];
const links = [
  h("a", { href: "openapi.json" }, "openapi.json"),
  h("a", { href: "console/" }, "Console"),
];
document.documentElement.dataset.theme = localStorage.getItem("perdure.theme") ?? "";
fill(
  document.body,
  h(
    "main",
    heading(`${api.info.title} API ${api.info.version}`, links),
    h("p.muted", `${api.info.summary} Every /v1 route takes Authorization: Bearer KEY.`),
    groups.map(([tag, within]) =>
      card(tag[0].toUpperCase() + tag.slice(1), h("div", within.map(operation))),
    ),
  ),
);
