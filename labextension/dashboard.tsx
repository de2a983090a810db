/** The views side by side under tabs, for the widget and the panel alike. */

import type { ComponentChildren } from "preact";
import { useClient, useWatch } from "./hooks";
import { Empty, Tabs } from "./parts/basics";
import { NODE_INFO } from "./records";
import { ActorsView } from "./views/actors";
import { AuditView } from "./views/audit";
import { Attendance, ForgeView, useAsking } from "./views/forge";
import { GenerationsView } from "./views/generations";
import { MemoryView } from "./views/memory";
import { NodeView } from "./views/node";
import { ServicesView } from "./views/services";

export const TITLES = {
  node: "Node",
  actors: "Actors",
  services: "Services",
  memory: "Memory",
  forge: "Forge",
  generations: "Generations",
  audit: "Audit",
};
export type ViewName = keyof typeof TITLES;

const VIEWS = {
  node: NodeView,
  actors: ActorsView,
  services: ServicesView,
  memory: MemoryView,
  forge: ForgeView,
  generations: GenerationsView,
  audit: AuditView,
};

/** Shows its children while there is a node, and starts them afresh for a new one. */
export function WithNode({ children }: { children: ComponentChildren }) {
  const client = useClient();
  const { body, error } = useWatch(client, NODE_INFO);
  if (!body) return <Empty>{error?.message ?? client.waiting}</Empty>;
  return (
    <div key={body.node_id} class="pk-view">
      {body.owner.gone_secs !== null && (
        <p class="pk-notice" role="status">
          The kernel has gone. Kept actors are waiting for the next one.
        </p>
      )}
      {children}
    </div>
  );
}

export function Dashboard(props: { view: ViewName; onView(v: ViewName): void }) {
  const View = VIEWS[props.view];
  const asking = useAsking(useClient());
  const tabs = asking ? { ...TITLES, forge: `${TITLES.forge} (${asking})` } : TITLES;
  return (
    <>
      <Tabs label="Views" tabs={tabs} current={props.view} onChange={props.onView} />
      {props.view === "forge" && <Attendance />}
      <div class="pk-view" role="tabpanel" aria-label={TITLES[props.view]}>
        <WithNode>
          <View />
        </WithNode>
      </div>
    </>
  );
}
