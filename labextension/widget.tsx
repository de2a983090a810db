/** The notebook widgets' entry point, for anywidget. Its model is `View` in jupyter/widgets.py. */

import type { AnyModel, RenderProps } from "@anywidget/types";
import { useEffect, useRef, useState } from "preact/hooks";
import { Client } from "./client";
import { Contents, type Shown } from "./contents";
import type { ViewName } from "./dashboard";
import { Connection, mount, onVisibility, useWatch } from "./hooks";
import { NODE_INFO } from "./records";
import "./style/index.css";
import { commWire } from "./wires";

type Traits = Shown & { kernel: string };
type Props = { model: AnyModel<Traits>; server: Client | null; comm: Client };

function Widget({ model, server, comm }: Props) {
  const [, redraw] = useState({});
  useEffect(() => {
    const onChange = () => redraw({});
    model.on("change", onChange);
    return () => model.off("change", onChange);
  }, [model]);

  const view = model.get("view");
  // The server answers while the kernel is busy or dead, so once it has found the node, it stays.
  const probe = useWatch(server, view === "trace" ? null : NODE_INFO);
  const found = useRef(false);
  found.current ||= probe.body !== undefined;
  const client = server && (found.current || !probe.error) ? server : comm;

  const onView = (name: ViewName) => {
    model.set("view", name);
    model.save_changes();
  };
  const [subject, members, trace] = [
    model.get("subject"),
    model.get("members"),
    model.get("trace"),
  ];
  return (
    <Connection.Provider value={client}>
      <Contents shown={{ view, subject, members, trace }} onView={onView} />
    </Connection.Provider>
  );
}

export default {
  render({ model, el }: RenderProps<Traits>) {
    const life = new AbortController();
    const kernel = model.get("kernel");
    const wire = kernel && globalThis.pulsingServerWire?.(kernel);
    const server = wire ? new Client(wire) : null;
    const comm = new Client(commWire(model), "Waiting for the kernel…");
    const root = el.appendChild(document.createElement("div"));
    root.className = "pk-widget";
    el.style.flex = "1 1 auto"; // to share the width of an HBox
    mount(root, <Widget model={model} server={server} comm={comm} />, life.signal);
    const report = (visible: boolean) => {
      server?.setVisible(visible);
      comm.setVisible(visible);
    };
    onVisibility(root, report, life.signal);
    return () => life.abort();
  },
};
