// Signing in, with an API key or at the identity provider.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { leaveFor, provider, returnedToken } from "../lib/sso.js";
import { field, form, problem } from "../parts/widgets.js";

/** `reason` says why the last key stopped working. */
export function signIn(onSignedIn, reason) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const [sso, trouble] = [
    h("div.outcome"),
    h("div.outcome", reason && problem({ message: reason })),
  ];
  async function enter(bearer) {
    if (!/^[ -~]+$/.test(bearer)) throw new Error("That is not an API key.");
    fill(trouble);
    await send("inbox", { query: { limit: 1 }, bearer });
    session.begin(bearer);
    onSignedIn();
  }
  const offer = (found) => form(() => leaveFor(found), h("button", "Use single sign-on"));
  const complain = (error) => fill(trouble, problem(error));
  provider().then((found) => fill(sso, found && offer(found)), complain);
  returnedToken()
    .then((token) => token && enter(token))
    .catch(complain);

  const hint = "It needs the scope read or approve, and is kept until you close this tab.";
  const submit = () => enter(input.value.trim());
  return h(
    "main.gate",
    h(
      "div.card",
      h("h1.brand", h("img", { src: "icon.svg", alt: "" }), "Perdure"),
      form(submit, field("API key", input, hint), h("button.primary", "Sign in")),
      sso,
      trouble,
    ),
  );
}
