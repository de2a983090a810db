/** Nodes that hold kept actors for a kernel that has gone. */

import * as format from "../format";
import { useQuery } from "../hooks";
import { Actions } from "../parts/action";
import { Section } from "../parts/basics";

export type Orphan = {
  node_id: string;
  kernel: string;
  name: string;
  gone_secs: number;
  actors: string[];
};

export function Orphans({ onInspect }: { onInspect(orphan: Orphan): void }) {
  const orphans = useQuery<Orphan[]>(["jupyter", "orphans"], { seconds: 1 });
  if (!orphans?.length) return null;
  return (
    <div class="pk-detail pk-fixed">
      <Section title="Nodes without a kernel">
        {orphans.map((orphan) => {
          const { node_id, name, actors } = orphan;
          const held = actors.join(", ") || "published arrays";
          const confirm = { question: `End the node of ${name}?`, warning: `This ends ${held}.` };
          return (
            <div key={node_id}>
              <div class="pk-heading">
                <button type="button" class="pk-link" onClick={() => onInspect(orphan)}>
                  {name}
                </button>
                <Actions of={[{ label: "End", query: ["jupyter", "end", node_id], confirm }]} />
              </div>
              <p class="pk-dim">
                Has kept {held} for {format.age(orphan.gone_secs)}
              </p>
            </div>
          );
        })}
      </Section>
    </div>
  );
}
