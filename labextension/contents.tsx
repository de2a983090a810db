/** What a notebook's output shows, whether it is a widget or was read from the file. */

import { Dashboard, type ViewName, WithNode } from "./dashboard";
import { WatchView } from "./views/actor";
import { ActorsView } from "./views/actors";
import { ServiceView } from "./views/services";
import { type Trace, TraceView } from "./views/trace";

/** The traits of `View`, in pulsing_kernel/jupyter/widgets.py. */
export type Shown = {
  view: ViewName | "actor" | "pool" | "service" | "trace";
  subject: string;
  members: string[];
  trace: Trace;
};

export function Contents({ shown, onView }: { shown: Shown; onView(view: ViewName): void }) {
  const { view, subject, members, trace } = shown;
  if (view === "trace") return <TraceView trace={trace} />;
  if (view !== "actor" && view !== "pool" && view !== "service") {
    return <Dashboard view={view} onView={onView} />;
  }
  return (
    <WithNode>
      {view === "actor" && <WatchView subject={subject} />}
      {view === "pool" && <ActorsView members={members} />}
      {view === "service" && <ServiceView subject={subject} />}
    </WithNode>
  );
}
