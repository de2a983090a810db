/** The status-bar item: how the active notebook's node is, and whether it waits for the user. */

import { Widget } from "@lumino/widgets";
import { render } from "preact";
import type { ViewName } from "../dashboard";
import * as format from "../format";
import { useWatch } from "../hooks";
import { tone } from "../parts/basics";
import { HEALTH } from "../records";
import { useAsking } from "../views/forge";
import { type Followed, type Following, useFollowed, useServer, type WireTo } from "./following";

type Show = (view: ViewName) => void;

export class StatusItem extends Widget {
  constructor(notebook: Followed, wire: WireTo, show: Show) {
    super();
    this.addClass("pk-status");
    render(<Status {...{ notebook, wire, show }} node={this.node} />, this.node);
  }
}

function Status({ notebook, wire, node, show }: Following & { show: Show }) {
  const { kernel } = useFollowed(notebook);
  const client = useServer(wire, kernel, node);
  const health = useWatch(client, kernel ? HEALTH : null, { seconds: 1 }).body;
  const asking = useAsking(kernel ? client : null);
  if (!health) return null;
  const state = asking ? "asking" : health.state === "Ready" ? health.status : health.state;
  const usual = state === "healthy" ? format.plural(health.actors_count, "actor") : state;
  return (
    <button type="button" title="Open the panel" onClick={() => show(asking ? "forge" : "actors")}>
      <span class={`pk-dot pk-${tone(state)}`} />
      Pulsing: {asking ? `${format.plural(asking, "call")} to approve` : usual}
    </button>
  );
}
