/** Building the paths of requests. */

/** A path under /v1, which no name or id can lead out of. Undefined parameters are left out. */
export function buildPath(parts: string[], query: object = {}): string {
  for (const part of parts) {
    if (/^\.*$/.test(part)) throw new TypeError(`${JSON.stringify(part)} is not a name or an id.`);
  }
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) search.append(name, String(value));
  }
  return `/v1/${parts.map(encodeURIComponent).join("/")}${String(search) && `?${search}`}`;
}
