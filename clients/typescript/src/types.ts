/** Names for what the build generates from openapi/openapi.json. */

import type { components, paths } from "./api.js";

export type { components, paths };
export type Event = components["schemas"]["Event"];
export type Execution = components["schemas"]["Execution"];
export type ExecutionRequest =
  paths["/v1/executions"]["post"]["requestBody"]["content"]["application/json"];
export type Problem = components["schemas"]["Problem"];
export type Status = Execution["status"];
export type Token = components["schemas"]["Token"];

type Schemas = components["schemas"];
export type Approval = Schemas["Approval"];
export type Attachment = Schemas["Attachment"];
export type DeletedUser = Schemas["DeletedUser"];
export type Denial = Schemas["Denial"];
export type InboxItem = Schemas["InboxItem"];
export type InboxPage = Schemas["InboxPage"];
export type BulkDecision = Schemas["BulkDecision"];
export type DecidedItems = Schemas["DecidedItems"];
export type BulkRetry = Schemas["BulkRetry"];
export type BulkRetryRequest = Schemas["BulkRetryRequest"];
export type Definition = Schemas["Definition"];
export type ExecutionSummary = Schemas["ExecutionSummary"];
export type ForkRequest = Schemas["ForkRequest"];
export type ModelRequest = Schemas["LoggedRequest"];
export type Memory = Schemas["WorkspaceRecord"];
export type RetryRequest = Schemas["RetryRequest"];
export type Session = Schemas["Session"];
export type SessionChange = Schemas["SessionChange"];
export type Source = Turn["sources"][number];
export type Turn = Schemas["Turn"];
export type User = Schemas["User"];
export type UserLimits = Schemas["UserLimits"];
export type UserTokenRequest = Schemas["UserTokenRequest"];

/** Part of a list. Pass `next_cursor` as `cursor` for the next part. */
export type Page<T> = { items: T[]; next_cursor: string | null };

/** The query parameters of a GET route. */
export type Query<Path extends keyof paths> = paths[Path] extends {
  get: { parameters: { query?: infer Parameters } };
}
  ? Omit<NonNullable<Parameters>, "cursor"> & { cursor?: string | null }
  : never;
