import { key, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form } from "../parts/widgets.js";

export function signIn(onSignedIn) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  async function submit() {
    const bearer = input.value.trim();
    if (!/^[ -~]+$/.test(bearer)) throw new Error("That is not an API key.");
    await request("inbox", { query: { limit: 1 }, bearer });
    key.set(bearer);
    onSignedIn();
  }
  const hint = "It needs the scope read or approve, and is kept until you close this tab.";
  return h(
    "main.gate",
    h(
      "div.card",
      h("h1.brand", h("img", { src: "icon.svg", alt: "" }), "Perdure"),
      form(submit, field("API key", input, hint), h("button.primary", "Sign in")),
    ),
  );
}
