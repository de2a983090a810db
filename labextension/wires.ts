/** The two roads from a page to a node: through the Jupyter server, or through the kernel. */

import type { AnyModel } from "@anywidget/types";
import type { Incoming, Outgoing, Wire } from "./client";

const RENEW_MS = 20_000;

declare global {
  /** The lab extension sets this, so that widgets can take its road through the server. */
  var pulsingServerWire: ((kernel: string) => Wire) | undefined;
}

export function socketWire(connect: () => WebSocket): Wire {
  return ({ receive, lost }, signal) => {
    const socket = connect();
    const unsent: string[] = [];
    const flush = () => {
      if (socket.readyState !== WebSocket.OPEN) return;
      for (const text of unsent.splice(0)) socket.send(text);
    };
    socket.addEventListener("open", flush, { signal });
    socket.addEventListener("message", ({ data }) => receive(JSON.parse(data)), { signal });
    socket.addEventListener("close", () => lost(), { signal });
    signal.addEventListener("abort", () => socket.close());
    return (message) => {
      unsent.push(JSON.stringify(message));
      flush();
    };
  };
}

/** Through a widget's comm. Each line has a name, since all views of a widget share the comm. */
export function commWire(model: AnyModel): Wire {
  return ({ receive, lost }, signal) => {
    const line = crypto.getRandomValues(new Uint32Array(2)).join("-");
    const gone = () => lost("The kernel that made this view has gone. Run its cell again.");
    const send = (message: Outgoing | { close: true }) => {
      try {
        model.send({ line, ...message });
      } catch {
        queueMicrotask(() => signal.aborted || gone());
      }
    };
    const listen = (message: Incoming & { line: string }) => {
      if (message.line === line) receive(message);
    };
    let watching: Outgoing = { watch: {} };
    // A page that is closed says no goodbye, so the kernel drops a line that falls silent.
    const renewal = setInterval(() => send(watching), RENEW_MS);
    model.on("msg:custom", listen);
    model.on("comm_live_update", gone);
    signal.addEventListener("abort", () => {
      clearInterval(renewal);
      model.off("msg:custom", listen);
      model.off("comm_live_update", gone);
      send({ close: true });
    });
    return (message) => {
      if ("watch" in message) watching = message;
      send(message);
    };
  };
}
