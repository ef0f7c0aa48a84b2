// Calls to the API. The key lives in this tab's session storage, and travels only in a header.

import { parse } from "./json.js";

const STORED = "perdure.key";
export const BASE = new URL("../../v1/", import.meta.url);

export const key = {
  get: () => sessionStorage.getItem(STORED),
  set: (value) => sessionStorage.setItem(STORED, value),
  forget() {
    sessionStorage.removeItem(STORED);
    dispatchEvent(new Event("signedout"));
  },
};

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** A template tag that escapes what it is given: path`executions/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export const queryOf = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value));

export async function request(route, { query = {}, body, signal, bearer = key.get() } = {}) {
  const url = new URL(route, BASE);
  url.search = queryOf(query);
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${bearer}` },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new Problem(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && bearer === key.get()) key.forget();
  const { detail } = await response.json().catch(() => ({}));
  throw new Problem(response.status, detail ?? `The server answered ${response.status}.`);
}

const json = async (route, options) => parse(await (await request(route, options)).text());
export const get = (route, query, signal) => json(route, { query, signal });
export const post = (route, body = {}) => json(route, { body });
