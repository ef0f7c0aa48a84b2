/** The TypeScript client. `answer.ts` folds events; `client.ts` fetches them. */

export { Answer, type DeepPartial, type Update } from "./answer.js";
export { Perdure, type FollowOptions } from "./client.js";
export { PerdureError, type Options } from "./connection.js";
export type * from "./types.js";
