/** Forge: tool calls as they run, and those that wait for the user's word. */

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Client } from "../client";
import * as format from "../format";
import { useClient, useHasService, useQuery, useWatch } from "../hooks";
import { Actions } from "../parts/action";
import { Badge, Empty, Facts, Output, plainText, Search, visible } from "../parts/basics";
import { Diff } from "../parts/diff";
import { type Column, Table } from "../parts/table";
import { HEALTH, type QueryFor } from "../records";

type Forge = {
  id: string;
  root: string;
  sandboxed: boolean;
  workers: { state: string }[];
  calls: number;
  errors: number;
  asking: number;
};

type ToolCall = {
  id: string;
  forge: string;
  tool: string;
  summary: string;
  arguments: Record<string, unknown>;
  state: string;
  started_unix_ms: number;
  seconds: number | null;
  output: string;
  diff: string | null;
  rule: string | null;
};

const FORGE = "forge.runtime@1";
const FORGES: QueryFor<{ forges: Forge[] }> = [FORGE, "list"];
const KEPT_CALLS = 1000;
const CURSOR_MS = 1000;

const COLUMNS: Column<ToolCall>[] = [
  {
    title: "Time",
    value: (call) => call.started_unix_ms,
    cell: (call) => format.clock(call.started_unix_ms),
    width: 82,
    from: 480,
  },
  { title: "Tool", value: (call) => call.tool, width: 96 },
  { title: "Call", value: (call) => visible(call.summary) },
  { title: "State", value: (call) => call.state, cell: (call) => <Badge {...call} />, width: 88 },
  {
    title: "Took",
    value: (call) => call.seconds,
    cell: (call) => format.duration(call.seconds),
    numeric: true,
    width: 76,
    from: 400,
  },
];

/** Tell the node that somebody can answer, even while out of sight. It denies calls otherwise. */
function useAttend(client: Client | null, attend: boolean | undefined): void {
  useWatch(client, attend ? [FORGE, "attend", { secs: 10 }] : null, { seconds: 2, unseen: true });
}

export function Attendance() {
  useAttend(useClient(), useHasService(FORGE, { seconds: 0.5, unseen: true }));
  return null;
}

/** How many calls wait for the user. They go on waiting while the user looks at other views. */
export function useAsking(client: Client | null): number {
  const health = useWatch(client, HEALTH, { seconds: 1 }).body;
  const list = useWatch(client, health?.services[FORGE] ? FORGES : null, { seconds: 1 }).body;
  const asking = list?.forges.reduce((sum, forge) => sum + forge.asking, 0) ?? 0;
  useAttend(client, asking > 0);
  return asking;
}

export function ForgeView() {
  const present = useHasService(FORGE);
  const forges = useQuery(present ? FORGES : null)?.forges;
  // The key drops the calls of a Forge that has gone, whose prompt would hide all later ones.
  if (forges?.length) return <Calls key={forges.map(({ id }) => id).join()} forges={forges} />;
  const empty = <Empty hint="forge = pk.Forge()">No Forge is open.</Empty>;
  return forges || present === false ? empty : null;
}

/** The calls, newest first. The node sends only those that changed since a recent look. */
function useCalls(): ToolCall[] {
  const known = useRef({ calls: new Map<string, ToolCall>(), next: 0 }).current;
  const [since, setSince] = useState(0);
  const body = { since, limit: KEPT_CALLS };
  const changed = useQuery<{ events: ToolCall[]; next: number }>([FORGE, "events", body]);
  useEffect(() => {
    const timer = setTimeout(() => setSince(known.next), CURSOR_MS);
    return () => clearTimeout(timer);
  }, [known, since, known.next > since]);
  return useMemo(() => {
    for (const call of changed?.events ?? []) known.calls.set(call.id, call);
    known.next = changed?.next ?? known.next;
    const calls = [...known.calls.values()]
      .reverse()
      .sort((a, b) => b.started_unix_ms - a.started_unix_ms)
      .filter((call, index) => index < KEPT_CALLS || call.state === "asking");
    known.calls = new Map(calls.toReversed().map((call) => [call.id, call]));
    return calls;
  }, [known, changed]);
}

function Calls({ forges }: { forges: Forge[] }) {
  const calls = useCalls();
  const [search, setSearch] = useState("");
  const [selected, setSelected] = useState<string>();
  const rows = calls.filter((c) => format.matches(search, c.id, c.tool, c.summary, c.state));
  const asking = calls.filter((call) => call.state === "asking");
  const [first, chosen] = [asking.at(-1), calls.find(({ id }) => id === selected)];
  const total = (name: "calls" | "errors") => forges.reduce((sum, forge) => sum + forge[name], 0);
  const forgeOf = (call: ToolCall) => forges.find(({ id }) => id === call.forge);
  return (
    <>
      {first && <Prompt key={first.id} call={first} forge={forgeOf(first)} of={asking.length} />}
      <div class="pk-toolbar">
        <Search label="Search calls" value={search} onChange={setSearch} />
        {forges.some((forge) => !forge.sandboxed) && <Badge state="no sandbox" as="bad" />}
        <span class="pk-dim">
          {format.plural(total("calls"), "call")}, {format.count(total("errors"))} failed
        </span>
      </div>
      {rows.length ? (
        <Table
          label="Tool calls"
          rows={rows}
          columns={COLUMNS}
          id={(call) => call.id}
          selected={selected}
          onSelect={setSelected}
        />
      ) : search ? (
        <Empty>No call matches.</Empty>
      ) : (
        <Empty hint='forge.call("Bash", command="ls")'>No tool has been called.</Empty>
      )}
      {chosen && chosen !== first && (
        <section key={selected} class="pk-detail" aria-label="Tool call">
          <div class="pk-heading">
            <strong>{chosen.tool}</strong>
            <Badge state={chosen.state} />
          </div>
          <Request call={chosen} forge={forgeOf(chosen)} />
          {chosen.output && (
            <Output label="Output" follow>
              {plainText(chosen.output)}
            </Output>
          )}
        </section>
      )}
    </>
  );
}

/** One at a time, oldest first, so that a button never moves under the pointer. */
function Prompt({ call, forge, of }: { call: ToolCall; forge?: Forge; of: number }) {
  const answer = (label: string, allow: boolean) => ({
    label,
    primary: allow,
    query: [FORGE, "approve", { id: call.id, allow }] as const,
  });
  return (
    <section class="pk-detail pk-prompt" aria-label="Approval">
      <div class="pk-heading">
        <strong role="status">Allow this {call.tool} call?</strong>
        {of > 1 && <span class="pk-dim">1 of {format.count(of)}</span>}
        <Actions of={[answer("Deny", false), answer("Approve", true)]} />
      </div>
      <Request call={call} forge={forge} />
    </section>
  );
}

/** What a call asks for. Where a diff shows an edit, the texts that make it up are left out. */
function Request({ call, forge }: { call: ToolCall; forge?: Forge }) {
  const shown = call.diff && call.state !== "asking" ? [] : Object.entries(call.arguments);
  return (
    <>
      <Facts of={{ Root: forge?.root, Rule: call.rule }} />
      {call.diff && <Diff text={call.diff} />}
      {shown.length > 0 && (
        <Output label="Arguments" wrap>
          {shown.map(([name, value]) => (
            <div key={name}>
              <span class="pk-dim">{visible(name)}: </span>
              {visible(typeof value === "string" ? value : JSON.stringify(value))}
            </div>
          ))}
        </Output>
      )}
    </>
  );
}
