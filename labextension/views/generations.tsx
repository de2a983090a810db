/** The generations of the extension services: their lineage, and which one serves. */

import { useMemo, useState } from "preact/hooks";
import * as format from "../format";
import { useFetched, useHasService, useQuery } from "../hooks";
import { type Action, Actions } from "../parts/action";
import { Badge, Empty } from "../parts/basics";
import { type Column, Table } from "../parts/table";
import {
  EXTENSIONS,
  type Extension,
  type Generation,
  GenerationDetail,
  rollback,
} from "./generation";
import { Lineage } from "./lineage";

const COLUMNS: Column<Generation>[] = [
  { title: "Number", value: (g) => g.number, cell: (g) => `#${g.number}`, width: 84 },
  {
    title: "Parent",
    value: (g) => g.parent,
    cell: (g) => (g.parent === null ? "" : `#${g.parent}`),
    width: 70,
    from: 400,
  },
  { title: "State", value: (g) => g.state, cell: (g) => <Badge {...g} />, width: 100 },
  { title: "Remark", value: (g) => (g.error ?? g.note)?.match(/^\S.*/gm)?.at(-1), from: 520 },
  {
    title: "Score",
    value: (g) => g.score,
    cell: (g) => format.score(g.score),
    numeric: true,
    width: 90,
  },
];

export function GenerationsView() {
  const present = useHasService(EXTENSIONS);
  const query = present ? ([EXTENSIONS, "list"] as const) : null;
  const list = useQuery<{ revision: string; services: Extension[] }>(query);
  const [id, setId] = useState<string>();
  const services = list?.services ?? [];
  const service =
    services.find((each) => each.id === id) ??
    services.find((each) => each.active !== null) ??
    services[0];
  if (!list || !service) {
    const empty = <Empty hint="%%pulsing service text.stats@1">Nothing has been deployed.</Empty>;
    return list || present === false ? empty : null;
  }
  if (id !== service.id) setId(service.id); // so that a later deployment does not take the view
  return (
    <>
      <div class="pk-toolbar pk-heading">
        <select
          aria-label="Service"
          value={service.id}
          onChange={(event) => setId(event.currentTarget.value)}
        >
          {services.map((each) => (
            <option key={each.id}>{each.id}</option>
          ))}
        </select>
        <Standing service={service} />
        <Actions key={service.id} of={actionsFor(service)} />
      </div>
      <History key={service.id} service={service} revision={list.revision} />
    </>
  );
}

function Standing({ service: { active, canary, run, ...service } }: { service: Extension }) {
  return (
    <>
      {active === null ? (
        <Badge state="not serving" />
      ) : (
        <Badge state={`#${active} serves`} as="good" />
      )}
      {canary && (
        <Badge state={`#${canary.number} takes ${format.percent(100 * canary.share)}`} as="busy" />
      )}
      {service.probation_until !== null && <Badge state="on probation" as="busy" />}
      {service.changing && <Badge state="changing" as="busy" />}
      {run && !run.finished && <Badge state={`evolving: ${run.done} of ${run.steps}`} as="busy" />}
    </>
  );
}

function actionsFor(service: Extension): Action[] {
  const { id, active, canary, rollback_to } = service;
  const change = (label: string, operation: string, body: object, warning: string): Action => ({
    label,
    query: [EXTENSIONS, operation, { id, ...body }],
    confirm: { question: `${label} #${canary?.number} of ${id}?`, warning },
  });
  if (!canary) return rollback_to === null ? [] : [rollback(service, rollback_to, "Roll back")];
  return [
    change("Promote", "promote", {}, "It takes all the requests."),
    change("Withdraw", "rollback", { expect: active }, `#${active} takes all the requests again.`),
  ];
}

function History({ service, revision }: { service: Extension; revision: string }) {
  const query = [EXTENSIONS, "history", { id: service.id }] as const;
  const generations = useFetched<{ generations: Generation[] }>(query, revision).body?.generations;
  const rows = useMemo(() => generations?.toReversed() ?? [], [generations]);
  const [selected, setSelected] = useState<string>();
  const chosen =
    rows.find(({ number }) => String(number) === (selected ?? String(service.active))) ?? rows[0];
  if (!generations || !chosen) return null;
  return (
    <>
      <Lineage generations={generations} chosen={chosen} onSelect={(n) => setSelected(String(n))} />
      <Table
        label="Generations"
        rows={rows}
        columns={COLUMNS}
        id={({ number }) => String(number)}
        selected={String(chosen.number)}
        onSelect={(number) => setSelected(number ?? String(chosen.number))}
      />
      <GenerationDetail service={service} generation={chosen} />
    </>
  );
}
