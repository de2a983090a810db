/** One generation: how far it came in the pipeline, and how its source differs. */

import { useState } from "preact/hooks";
import * as format from "../format";
import { useFetched } from "../hooks";
import { type Action, Actions } from "../parts/action";
import { Badge, Output, Problem, plainText, Tabs, visible } from "../parts/basics";
import { Diff } from "../parts/diff";

export const EXTENSIONS = "extensions@1";

export type Extension = {
  id: string;
  active: number | null;
  canary: { number: number; share: number } | null;
  probation_until: number | null;
  rollback_to: number | null;
  changing: boolean;
  run: { steps: number; done: number; finished: boolean } | null;
};

type Stage = { name: string; ok: boolean; seconds: number; detail: string | null };

export type Generation = {
  number: number;
  parent: number | null;
  state: string;
  score: number | null;
  error: string | null;
  note: string | null;
  served: boolean;
  stages: Stage[];
};

const USUAL = ["propose", "validate", "stage", "check", "activate", "drain", "commit"];
const STAGES = [...USUAL.slice(0, 4), "evaluate", "canary", ...USUAL.slice(4), "rollback"];
const TABS = { diff: "Changes", source: "Source", logs: "Logs" };

/** It names the generation that the user saw serving, so the node refuses it if that is stale. */
export function rollback({ id, active }: Extension, to: number, label: string): Action {
  return {
    label,
    query: [EXTENSIONS, "rollback", { id, to, expect: active }],
    confirm: { question: `Roll ${id} back to #${to}?`, warning: `#${active} stops serving.` },
  };
}

export function GenerationDetail(props: { service: Extension; generation: Generation }) {
  const { service, generation } = props;
  const { number, parent, state, error, note } = generation;
  const [tab, setTab] = useState<keyof typeof TABS>("diff");
  const again = generation.served && service.active !== null && service.active !== number;
  return (
    <section class="pk-detail" aria-label={`Generation ${number}`}>
      <div class="pk-heading">
        <strong>#{number}</strong>
        <Badge state={state} />
        <span class="pk-dim">
          {[parent !== null && `from #${parent}`, note].filter(Boolean).join(" · ")}
        </span>
        <Actions key={number} of={again ? [rollback(service, number, "Serve this again")] : []} />
      </div>
      <Pipeline stages={generation.stages} />
      {error && <p class="pk-problem">{error}</p>}
      <Tabs label="Inside" tabs={TABS} current={tab} onChange={setTab} />
      <Inside id={service.id} generation={generation} tab={tab} />
    </section>
  );
}

function Pipeline({ stages }: { stages: Stage[] }) {
  const latest = new Map(stages.map((stage) => [stage.name, stage]));
  return (
    <ol class="pk-steps" aria-label="Pipeline">
      {STAGES.filter((name) => USUAL.includes(name) || latest.has(name)).map((name) => {
        const stage = latest.get(name);
        const about = stage && [format.duration(stage.seconds), stage.detail].filter(Boolean);
        const mark = stage?.ok ? "✓" : "✗";
        return (
          <li key={name} title={about?.join(": ")}>
            {stage ? <Badge state={`${mark} ${name}`} as={stage.ok ? "good" : "bad"} /> : name}
          </li>
        );
      })}
    </ol>
  );
}

function Inside({ id, generation, tab }: { id: string; generation: Generation; tab: string }) {
  const { number, state, stages } = generation;
  const { body, error } = useFetched<{ diff?: string; source?: string; logs?: string }>(
    tab === "diff"
      ? [EXTENSIONS, "diff", { id, new: number }]
      : [EXTENSIONS, "get", { id, number }],
    `${state} ${stages.length}`,
  );
  if (error) return <Problem error={error} />;
  const nothing = (text: string) => body && <span class="pk-dim">{text}</span>;
  if (tab === "source") return <Output label="Source">{visible(body?.source ?? "")}</Output>;
  if (tab === "logs") {
    return (
      <Output label="Logs">{plainText(body?.logs ?? "") || nothing("It printed nothing.")}</Output>
    );
  }
  if (body?.diff) return <Diff text={body.diff} />;
  return <Output label="Diff">{nothing("Its source is that of its parent.")}</Output>;
}
