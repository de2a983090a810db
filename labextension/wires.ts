/** The two roads from a page to a node: through the Jupyter server, or through the kernel. */

import type { AnyModel } from "@anywidget/types";
import type { Incoming, Outgoing, Wire } from "./client";

const RENEW_MS = 20_000;

/** Through a widget's comm. Each line has a name, since all views of a widget share the comm. */
export function commWire(model: AnyModel): Wire {
  return ({ receive }, signal) => {
    const line = crypto.getRandomValues(new Uint32Array(2)).join("-");
    const send = (message: Outgoing | { close: true }) => model.send({ line, ...message });
    const listen = (message: Incoming & { line: string }) => {
      if (message.line === line) receive(message);
    };
    let watching: Outgoing = { watch: {} };
    // A page that is closed says no goodbye, so the kernel drops a line that falls silent.
    const renewal = setInterval(() => send(watching), RENEW_MS);
    model.on("msg:custom", listen);
    signal.addEventListener("abort", () => {
      clearInterval(renewal);
      model.off("msg:custom", listen);
      send({ close: true });
    });
    return (message) => {
      if ("watch" in message) watching = message;
      send(message);
    };
  };
}
