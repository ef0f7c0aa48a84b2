// Signing in at the identity provider: OIDC's authorization code flow, with PKCE.

import { request } from "./api.js";

const [ROUTE, STORED] = ["../console/sign-in", "perdure.sign-in"];
const HERE = location.origin + location.pathname;

const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** Null if the server has none. */
export const provider = async () => (await request(ROUTE, { bearer: "" })).json();

export async function leaveFor({ url, client_id, scope }) {
  if (!isSecureContext) throw new Error("Single sign-on needs HTTPS.");
  const [state, verifier] = [random(), random()];
  sessionStorage.setItem(STORED, JSON.stringify({ state, verifier, hash: location.hash }));
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const asked = {
    response_type: "code",
    client_id,
    scope,
    state,
    redirect_uri: HERE,
    code_challenge: base64url(digest),
    code_challenge_method: "S256",
  };
  const address = new URL(url);
  for (const [name, value] of Object.entries(asked)) address.searchParams.set(name, value);
  location.assign(address);
}

/** The token, if the provider has just sent the browser back. */
export async function returnedToken() {
  const { code, state, error } = Object.fromEntries(new URLSearchParams(location.search));
  if (!state) return null;
  const sent = JSON.parse(sessionStorage.getItem(STORED));
  sessionStorage.removeItem(STORED);
  history.replaceState(null, "", HERE + (sent?.hash ?? ""));
  if (state !== sent?.state) throw new Error("That sign-in was not begun in this tab.");
  if (!code) throw new Error(`The identity provider refused the sign-in: ${error}.`);
  const body = { code, code_verifier: sent.verifier, redirect_uri: HERE };
  return (await (await request(ROUTE, { body, bearer: "" })).json()).token;
}
