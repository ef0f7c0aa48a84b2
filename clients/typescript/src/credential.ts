/** The bearer of a client's requests: a key, a token, or tokens that are fetched as they expire. */

/** Throw a `PerdureError` to give up, as when the user has signed out. Others are tried again. */
export type TokenSource = () => string | Promise<string>;

export class Credential {
  #source: string | TokenSource;
  #current: Promise<string> | undefined;

  constructor(source: string | TokenSource) {
    this.#source = source;
  }

  /** Sends a request, and once more with a new token if the first is refused. */
  async fetch(url: string, init: RequestInit): Promise<Response> {
    const used = this.#get();
    const response = await fetchAs(await used, url, init);
    if (response.status !== 401 || typeof this.#source === "string") return response;
    await response.body?.cancel();
    // Requests that are refused together share one new token.
    if (this.#current === used) this.#current = undefined;
    return fetchAs(await this.#get(), url, init);
  }

  #get(): Promise<string> {
    const source = this.#source;
    if (typeof source === "string") return Promise.resolve(source);
    return (this.#current ??= Promise.resolve()
      .then(source)
      .catch((error) => {
        this.#current = undefined;
        throw error;
      }));
  }
}

function fetchAs(bearer: string, url: string, init: RequestInit): Promise<Response> {
  const headers = new Headers(init.headers);
  if (bearer.trim()) headers.set("authorization", `Bearer ${bearer.trim()}`);
  return fetch(url, { ...init, headers });
}
