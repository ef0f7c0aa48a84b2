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
