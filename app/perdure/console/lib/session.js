// Who is signed in, and what this tab remembers for them. All of it goes when they sign out.

const KEY = "perdure.key";
let lifetime = new AbortController();

export const session = {
  /** `{id, name, tenant, scopes, roles}`, once the server has said. */
  caller: null,

  get key() {
    return sessionStorage.getItem(KEY);
  },

  /** Aborts at sign-out. */
  get signal() {
    return lifetime.signal;
  },

  begin(key) {
    sessionStorage.setItem(KEY, key);
  },

  /** `reason` is shown on the sign-in page. */
  end(reason) {
    sessionStorage.clear();
    session.caller = null;
    lifetime.abort();
    lifetime = new AbortController();
    dispatchEvent(new CustomEvent("signedout", { detail: reason }));
  },
};

/** Tells whether the key has any of these scopes. Offer no control for which it has none. */
export const may = (...scopes) =>
  ["admin", ...scopes].some((scope) => session.caller?.scopes.includes(scope));

/** Named values, such as a half-made edit, that outlast leaving the page and reloading it. */
export function draft(name) {
  const stored = `perdure.draft.${name}`;
  let values = new Map(JSON.parse(sessionStorage.getItem(stored)));
  return {
    get: (field) => values.get(field),
    set(field, value) {
      values.set(field, value);
      try {
        sessionStorage.setItem(stored, JSON.stringify([...values]));
      } catch {
        sessionStorage.removeItem(stored); // it is full, and an older draft must not come back
      }
    },
    clear() {
      values = new Map();
      sessionStorage.removeItem(stored);
    },
  };
}
