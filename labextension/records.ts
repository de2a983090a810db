/** The core services' replies, as far as the views read them, and the queries that give them. */

import type { Query } from "./client";

/** A query that knows the type of its reply. */
export type QueryFor<T> = Query & { reply?: T };

export type NodeInfo = {
  node_id: string;
  version: string;
  uptime_secs: number;
  pid: number;
  state: string;
  owner: { kind?: string; label?: string; pid?: number; gone_secs: number | null };
};

export type Health = {
  status: string;
  state: string;
  services: Record<string, string>;
  actors_count: number;
};

export type Actor = {
  name: string;
  actor_id: string;
  actor_type: string;
  state: string;
  pid: number | null;
  host?: string | null;
  uptime_secs: number;
  placement: string;
  keep: boolean;
  restart: string;
  restarts: number;
  parent_pid: number;
  cause: string | null;
};

export type Figures = {
  actor_id: string;
  calls: number;
  errors: number;
  busy_secs: number;
  latency_p50_secs: number | null;
  latency_p99_secs: number | null;
  queue_depth: number;
  cpu_percent: number | null;
  memory_bytes: number | null;
};

export type Totals = {
  uptime_secs: number;
  actors_count: number;
  messages_total: number;
  errors_total: number;
};

export type Snapshot = Totals & { actors: Figures[] };

export type Service = {
  id: string;
  kind: string;
  version: string;
  state: string;
  health: string;
  detail: string | null;
  exposure: string;
  operations: string[];
};

export type Schema = {
  $ref?: string;
  $defs?: Record<string, Schema>;
  anyOf?: Schema[];
  type?: string | string[];
  enum?: unknown[];
  default?: unknown;
  description?: string;
  properties?: Record<string, Schema>;
  required?: string[];
};

export type Operation = {
  name: string;
  doc: string;
  access: string;
  timeout_secs: number;
  schema: Schema | null;
};

export type Manifest = {
  kind: string;
  source: string;
  dependencies: string[];
  capabilities: string[];
  operations: Operation[];
};

export type Region = {
  region: number;
  bytes: number;
  arrays: { shape: number[]; dtype: string }[];
  names: Record<string, number>;
  holders: number[];
  descriptors: number;
};

export type AuditEntry = {
  timestamp: number;
  principal: string;
  request_id: string | null;
  target: string | null;
  operation: string | null;
  outcome: string;
  trace_id: string | null;
};

export const NODE_INFO: QueryFor<NodeInfo> = ["runtime@1", "node_info"];
export const HEALTH: QueryFor<Health> = ["runtime@1", "health"];
export const SERVICES: QueryFor<{ services: Service[] }> = ["runtime@1", "services/list"];
export const ACTORS: QueryFor<{ actors: Actor[] }> = ["actors@1", "list", { ended: true }];
export const SNAPSHOT: QueryFor<Snapshot> = ["metrics@1", "snapshot"];

export const hasEnded = (actor: Actor) => actor.state === "stopped" || actor.state === "failed";

/** Whether `pid` is a process of the actor's own, on this machine. */
export const ownsProcess = (actor: Actor) => actor.placement === "process" && !hasEnded(actor);
