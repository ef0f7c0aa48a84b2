/** The TypeScript client. `client.ts` makes requests; `conversation.ts` holds a chat's state. */

export { Answer, type DeepPartial, type Update } from "./answer.js";
export { Perdure } from "./client.js";
export { PerdureError, type FollowOptions, type Options } from "./connection.js";
export { Conversation, type ConversationOptions, type Snapshot } from "./conversation.js";
export type { TokenSource } from "./credential.js";
export type { Agents, Inbox, Sessions, Users } from "./resources.js";
export type { ConversationTurn } from "./turn.js";
export type * from "./types.js";
