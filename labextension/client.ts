/** The views' one way to a node. Its other end is `Feed`, in pulsing_kernel/jupyter/feed.py. */

export type Query = readonly [service: string, operation: string, body?: unknown];
export type Failure = { code: string; message: string };
export type Reply<T = unknown> = { body?: T; error?: Failure };
export type Incoming = Reply & { key?: string; id?: number };
export type Outgoing = { watch: Record<string, number> } | { id: number; ask: Query };

/** Opens a line that lasts until `signal` aborts, and returns how to send on it. */
export type Wire = (
  events: { receive(message: Incoming): void; lost(): void },
  signal: AbortSignal,
) => (message: Outgoing) => void;

export const OFFLINE: Failure = { code: "OFFLINE", message: "Not connected. Trying again…" };
const RETRY_MS = 1000;

type Watcher = { key: string; seconds: number; notify(reply: Reply): void };

export class Client {
  private watchers = new Set<Watcher>();
  private latest = new Map<string, Reply>();
  private asked = new Map<number, (reply: Reply) => void>();
  private line?: { send(message: Outgoing): void; stop: AbortController };
  private visible = false;
  private lastId = 0;
  private timer?: number;

  constructor(private wire: Wire) {}

  /** Have `notify` called with the reply to `query`, now and whenever it changes. */
  watch(query: Query, notify: (reply: Reply) => void, seconds = 0): () => void {
    const watcher = { key: JSON.stringify(query), seconds, notify };
    this.watchers.add(watcher);
    const known = this.latest.get(watcher.key);
    if (known) notify(known);
    this.syncIn(0);
    return () => {
      this.watchers.delete(watcher);
      this.syncIn(0);
    };
  }

  /** Send one request. It is never sent twice, and a lost line gives OFFLINE. */
  ask<T>(query: Query): Promise<Reply<T>> {
    return new Promise((resolve) => {
      const id = ++this.lastId;
      this.asked.set(id, resolve as (reply: Reply) => void);
      this.open().send({ id, ask: query });
    });
  }

  /** While it is not visible, a client watches nothing and holds no line. */
  setVisible(visible: boolean): void {
    this.visible = visible;
    this.syncIn(0);
  }

  private syncIn(milliseconds: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.sync(), milliseconds);
  }

  private sync(): void {
    const watch: Record<string, number> = {};
    for (const { key, seconds } of this.visible ? this.watchers : []) {
      watch[key] = Math.min(seconds, watch[key] ?? seconds);
    }
    for (const key of this.latest.keys()) if (!(key in watch)) this.latest.delete(key);
    if (Object.keys(watch).length || this.asked.size) this.open().send({ watch });
    else this.close();
  }

  private open(): { send(message: Outgoing): void } {
    if (!this.line) {
      const stop = new AbortController();
      const events = { receive: (m: Incoming) => this.receive(m), lost: () => this.lost() };
      this.line = { send: this.wire(events, stop.signal), stop };
    }
    return this.line;
  }

  private close(): void {
    this.line?.stop.abort();
    this.line = undefined;
  }

  private receive({ key, id, ...reply }: Incoming): void {
    if (key !== undefined) {
      this.latest.set(key, reply);
      for (const watcher of this.watchers) if (watcher.key === key) watcher.notify(reply);
    } else if (id !== undefined) {
      this.asked.get(id)?.(reply);
      this.asked.delete(id);
      this.syncIn(0);
    }
  }

  private lost(): void {
    this.close();
    for (const id of this.asked.keys()) this.receive({ id, error: OFFLINE });
    for (const { key } of this.watchers) this.receive({ key, error: OFFLINE });
    this.syncIn(RETRY_MS);
  }
}
