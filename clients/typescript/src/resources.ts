/** Users, sessions, agents and the inbox. */

import type { Connection } from "./connection.js";
import { buildPath } from "./paths.js";
import type * as api from "./types.js";

/** With a key, `user` says whose session is meant. A user's token means its own. */
type Whose = { user?: string };

class Resource {
  constructor(protected readonly connection: Connection) {}
}

/** End users. All of this needs a key. */
export class Users extends Resource {
  /** Makes a token with which a browser acts as that user. */
  async token(user: string, request: api.UserTokenRequest): Promise<api.Token> {
    return this.connection.send("POST", buildPath(["users", user, "tokens"]), request);
  }

  /** Reads a user's limits, and how near the user is to them. */
  async get(user: string): Promise<api.User> {
    return this.connection.send("GET", buildPath(["users", user]));
  }

  /** The user `*` stands for all who have no limits of their own. */
  async setLimits(user: string, limits: api.UserLimits): Promise<api.User> {
    return this.connection.send("PUT", buildPath(["users", user, "limits"]), limits);
  }

  /** Gives a user the limits of `*` again. */
  async dropLimits(user: string): Promise<api.User> {
    return this.connection.send("DELETE", buildPath(["users", user, "limits"]));
  }

  async memories(
    user: string,
    query: api.Query<"/v1/users/{user}/memories"> = {},
  ): Promise<api.Page<api.Memory>> {
    return this.connection.send("GET", buildPath(["users", user, "memories"], query));
  }

  async deleteMemory(user: string, id: string): Promise<api.Memory> {
    return this.connection.send("DELETE", buildPath(["users", user, "memories", id]));
  }

  /** Erases a user's tokens, schedules, executions, sessions and memories. */
  async delete(user: string): Promise<api.DeletedUser> {
    return this.connection.send("DELETE", buildPath(["users", user]));
  }
}

export class Sessions extends Resource {
  async list(query: api.Query<"/v1/sessions"> = {}): Promise<api.Page<api.Session>> {
    return this.connection.send("GET", buildPath(["sessions"], query));
  }

  async get(name: string, whose: Whose = {}): Promise<api.Session> {
    return this.connection.send("GET", buildPath(["sessions", name], whose));
  }

  /** Sets a session's title or metadata, or seeds it with a history. It is made if need be. */
  async put(name: string, change: api.SessionChange, whose: Whose = {}): Promise<api.Session> {
    const isRepeatable = !change.history?.length;
    const path = buildPath(["sessions", name], whose);
    return this.connection.send("PUT", path, change, { isRepeatable });
  }

  /** With `order: "newest"`, it pages backwards. */
  async turns(
    name: string,
    query: api.Query<"/v1/sessions/{name}/turns"> = {},
  ): Promise<api.Page<api.Turn>> {
    return this.connection.send("GET", buildPath(["sessions", name, "turns"], query));
  }

  /** Deletes a session's history and memories, and with `executions` those too. It needs a key. */
  async delete(name: string, query: Whose & { executions?: boolean } = {}): Promise<api.Session> {
    return this.connection.send("DELETE", buildPath(["sessions", name], query));
  }
}

/** The revisions and labels of stored agents. All of this needs a key. */
export class Agents extends Resource {
  /** Lists an agent's revisions, newest first. */
  async revisions(
    name: string,
    query: api.Query<"/v1/agents/{name}/revisions"> = {},
  ): Promise<api.Page<api.Definition>> {
    return this.connection.send("GET", buildPath(["agents", name, "revisions"], query));
  }

  /** Makes `name@label` stand for a revision, to release it or to roll back to it. */
  async label(name: string, label: string, revision: number): Promise<api.Definition> {
    return this.connection.send("PUT", buildPath(["agents", name, "labels", label]), { revision });
  }

  async unlabel(name: string, label: string): Promise<api.Definition> {
    return this.connection.send("DELETE", buildPath(["agents", name, "labels", label]));
  }
}

/** The approvals and questions that executions wait for. */
export class Inbox extends Resource {
  async list(query: api.Query<"/v1/inbox"> = {}): Promise<api.InboxPage> {
    return this.connection.send("GET", buildPath(["inbox"], query));
  }

  async get(id: string): Promise<api.InboxItem> {
    return this.connection.send("GET", buildPath(["inbox", id]));
  }

  async approve(id: string, approval: api.Approval = {}): Promise<api.InboxItem> {
    return this.connection.send("POST", buildPath(["inbox", id, "approve"]), approval);
  }

  async deny(id: string, denial: api.Denial = {}): Promise<api.InboxItem> {
    return this.connection.send("POST", buildPath(["inbox", id, "deny"]), denial);
  }

  /** Approves or denies up to 1,000 items. One that is refused has an `error`. It needs a key. */
  async decide(decision: api.BulkDecision): Promise<api.DecidedItems> {
    return this.connection.send("POST", buildPath(["inbox", "decide"]), decision);
  }

  async answer(
    id: string,
    value: unknown,
    options: { on_behalf_of?: string } = {},
  ): Promise<api.InboxItem> {
    return this.connection.send("POST", buildPath(["inbox", id, "answer"]), { ...options, value });
  }
}
