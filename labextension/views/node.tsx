/** The node: its lifecycle, its health and its supervision tree. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import * as format from "../format";
import { useQuery } from "../hooks";
import { Badge, Facts, Section, Sparkline, Tile, tone } from "../parts/basics";
import {
  ACTORS,
  type Actor,
  HEALTH,
  hasEnded,
  NODE_INFO,
  ownsProcess,
  SERVICES,
  type Totals,
} from "../records";

const LIFECYCLE = ["Booting", "Starting", "Ready", "Draining", "Stopped"];
const SECONDS = 60;
const BRANCHES = 50; // shown at a time under one parent

export function NodeView() {
  const info = useQuery(NODE_INFO);
  const health = useQuery(HEALTH);
  const services = useQuery(SERVICES)?.services ?? [];
  const actors = useQuery(ACTORS)?.actors.filter((actor) => !hasEnded(actor)) ?? [];
  const recent = useQuery<{ samples: Totals[] }>(["metrics@1", "recent", { limit: SECONDS + 1 }]);
  if (!info) return null;

  const samples = recent?.samples ?? [];
  const rates = (total: "messages_total" | "errors_total") =>
    samples.slice(1).map((now, i) => {
      const before = samples[i] ?? now;
      return (now[total] - before[total]) / (now.uptime_secs - before.uptime_secs || 1);
    });
  const counts = [...samples.slice(2).map((sample) => sample.actors_count), actors.length];
  const tile = (title: string, values: number[], show: typeof format.count) => (
    <Tile title={title} value={show(values.at(-1))}>
      <Sparkline values={values} floor={1} />
    </Tile>
  );

  // An actor whose parent has gone hangs under the owner, as it does when it is kept.
  const hosts = new Set(actors.filter(ownsProcess).map((actor) => actor.pid));
  const children: Family = Map.groupBy(actors, (a) => (hosts.has(a.parent_pid) ? a.parent_pid : 0));
  const { owner } = info;
  return (
    <div class="pk-page">
      <ol class="pk-steps" aria-label="Lifecycle">
        {(LIFECYCLE.includes(info.state) ? LIFECYCLE : [...LIFECYCLE, info.state]).map((state) => (
          <li key={state} aria-current={state === info.state && "step"}>
            {state === info.state ? <Badge state={state} /> : state}
          </li>
        ))}
      </ol>
      <Facts
        of={{
          Health: health?.status,
          Up: format.age(info.uptime_secs),
          Process: info.pid,
          Version: info.version,
        }}
      />
      <div class="pk-tiles">
        {tile("Actors", counts, format.count)}
        {tile("Messages", rates("messages_total"), format.rate)}
        {tile("Errors", rates("errors_total"), format.rate)}
      </div>
      <Section title="Supervision tree">
        <ul class="pk-tree">
          <Branch name="system/core" state={info.state}>
            {services.map(({ id, state, health, detail }) => (
              <Branch
                key={id}
                name={id}
                state={state === "Ready" ? health : state}
                about={detail}
              />
            ))}
          </Branch>
          <Branch
            name={owner.kind ?? "owner"}
            state={owner.gone_secs === null ? "running" : "gone"}
            about={owner.label?.split("/").at(-1)}
          >
            {children.has(0) && <Offspring of={0} family={children} />}
          </Branch>
        </ul>
      </Section>
    </div>
  );
}

type Family = Map<number | null, Actor[]>;

function Offspring({ of, family }: { of: number | null; family: Family }) {
  const [most, setMost] = useState(BRANCHES);
  const actors = family.get(of) ?? [];
  return (
    <>
      {actors.slice(0, most).map((actor) => (
        <Branch key={actor.actor_id} name={actor.name} state={actor.state} about={about(actor)}>
          {ownsProcess(actor) && family.has(actor.pid) && (
            <Offspring of={actor.pid} family={family} />
          )}
        </Branch>
      ))}
      {actors.length > most && (
        <li>
          <button type="button" onClick={() => setMost(2 * most)}>
            {format.count(actors.length - most)} more
          </button>
        </li>
      )}
    </>
  );
}

function about({ actor_type, restart, restarts, keep, host }: Actor): string {
  const traits = [
    actor_type,
    host && `on ${host}`,
    keep && "kept",
    restart !== "never" && `restarts ${restart.replace("-", " ")}`,
    restarts && `${format.plural(restarts, "restart")} so far`,
  ];
  return traits.filter(Boolean).join(" · ");
}

function Branch(props: {
  name: string;
  state: string;
  about?: string | null;
  children?: ComponentChildren;
}) {
  const state = tone(props.state) === "good" ? "" : props.state;
  const line = (
    <span class="pk-line">
      <span class={`pk-dot pk-${tone(props.state)}`} title={props.state} />
      <strong>{props.name}</strong>
      {state && <Badge state={state} />}
      <span class="pk-dim">{props.about}</span>
    </span>
  );
  if (!props.children) return <li>{line}</li>;
  return (
    <li>
      <details open>
        <summary>{line}</summary>
        <ul>{props.children}</ul>
      </details>
    </li>
  );
}
