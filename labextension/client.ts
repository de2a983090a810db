/** The views' one way to a node. Its other end is `Feed`, in pulsing_kernel/jupyter/feed.py. */

export type Query = readonly [service: string, operation: string, body?: unknown];
export type Failure = { code: string; message: string };
export type Reply<T = unknown> = { body?: T; error?: Failure };
export type Incoming = Reply & { key?: string; id?: number };
export type Outgoing =
  { watch: Record<string, number> } | { id: number; ask: Query; text: boolean };

/** Opens a line that lasts until `signal` aborts, and returns how to send on it. */
export type Wire = (
  events: { receive(message: Incoming): void; lost(why?: string): void },
  signal: AbortSignal,
) => (message: Outgoing) => void;

const UNANSWERED: Failure = {
  code: "OFFLINE",
  message: "The line was lost before an answer came.",
};
const RETRY_MS = { first: 250, longest: 5000 };

export type Pace = {
  /** Between refreshes, if the usual quarter of a second is more than is needed. */
  seconds?: number;
  /** Go on while the view is out of sight. */
  unseen?: boolean;
};
type Watcher = Pace & { key: string; notify(reply: Reply): void };

type Handle<T> = { operation_id?: string; state: string; result: T; error: Failure | null };

export class Client {
  private watchers = new Set<Watcher>();
  private latest = new Map<string, Reply>();
  private asked = new Map<number, (reply: Reply) => void>();
  private line?: { send(message: Outgoing): void; stop: AbortController };
  private visible = false;
  private lastId = 0;
  private retry = RETRY_MS.first;
  private timer?: number;

  constructor(
    private wire: Wire,
    readonly waiting = "Connecting…",
  ) {}

  /** Have `notify` called with the reply to `query`, now and whenever it changes. */
  watch(query: Query, notify: (reply: Reply) => void, pace: Pace = {}): () => void {
    const watcher = { key: JSON.stringify(query), notify, ...pace };
    this.watchers.add(watcher);
    const known = this.latest.get(watcher.key);
    if (known) notify(known);
    this.syncIn(0);
    return () => {
      this.watchers.delete(watcher);
      this.syncIn(0);
    };
  }

  /**
   * Send one request, and never twice. With `text`, the query's body and the reply's are JSON
   * text, which keeps the numbers that JavaScript would round.
   */
  ask<T>(query: Query, text = false): Promise<Reply<T>> {
    return new Promise((resolve) => {
      const id = ++this.lastId;
      this.asked.set(id, resolve as (reply: Reply) => void);
      this.open().send({ id, ask: query, text });
    });
  }

  /** Like `ask`, but for long work it gives the outcome and not the handle. */
  async perform<T>(query: Query): Promise<Reply<T>> {
    let reply = await this.ask<Handle<T> | null>(query);
    while (reply.body?.operation_id) {
      const { operation_id: id, state, result, error } = reply.body;
      if (state !== "running") return error ? { error } : { body: result };
      reply = await this.ask(["runtime@1", "operations/get", { id, wait_secs: 5 }]);
    }
    return reply as Reply<T>;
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
    for (const { key, seconds = 0, unseen } of this.watchers) {
      if (this.visible || unseen) watch[key] = Math.min(seconds, watch[key] ?? seconds);
    }
    for (const key of this.latest.keys()) if (!(key in watch)) this.latest.delete(key);
    if (Object.keys(watch).length || this.asked.size) this.open().send({ watch });
    else this.close();
  }

  private open(): { send(message: Outgoing): void } {
    if (!this.line) {
      const stop = new AbortController();
      const receive = (message: Incoming) => {
        this.retry = RETRY_MS.first;
        this.receive(message);
      };
      this.line = {
        send: this.wire({ receive, lost: (why) => this.lost(why) }, stop.signal),
        stop,
      };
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

  private lost(message = "The Jupyter server does not answer. Trying again…"): void {
    this.close();
    for (const id of this.asked.keys()) this.receive({ id, error: UNANSWERED });
    for (const { key } of this.watchers) this.receive({ key, error: { code: "OFFLINE", message } });
    this.syncIn(this.retry);
    this.retry = Math.min(2 * this.retry, RETRY_MS.longest);
  }
}
