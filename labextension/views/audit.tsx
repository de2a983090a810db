/** Who asked the node for what, newest first. */

import { useState } from "preact/hooks";
import * as format from "../format";
import { useQuery } from "../hooks";
import { Badge, Empty, Facts, Search, Toggle } from "../parts/basics";
import { type Column, Table } from "../parts/table";
import type { AuditEntry } from "../records";

const ENTRIES = 500;

const COLUMNS: Column<AuditEntry>[] = [
  {
    title: "Time",
    value: (row) => row.timestamp,
    cell: (row) => format.clock(row.timestamp),
    width: 82,
  },
  { title: "Principal", value: (row) => row.principal, from: 560 },
  { title: "Service", value: (row) => row.target, from: 420 },
  { title: "Operation", value: (row) => row.operation },
  {
    title: "Outcome",
    value: (row) => row.outcome,
    cell: ({ outcome }) => <Badge state={outcome} as={outcome === "OK" ? "good" : "bad"} />,
  },
  { title: "Trace", value: (row) => row.trace_id, from: 760 },
];

const idOf = (entry: AuditEntry) => `${entry.timestamp}-${entry.request_id ?? entry.trace_id}`;

export function AuditView() {
  const [search, setSearch] = useState("");
  const [reads, setReads] = useState(false);
  const [selected, setSelected] = useState<string>();
  const body = { limit: ENTRIES, reads };
  const entries = useQuery<{ entries: AuditEntry[] }>(["runtime@1", "audit/list", body])?.entries;
  const rows = entries
    ?.filter((entry) => format.matches(search, ...Object.values(entry)))
    .reverse();
  const chosen = rows?.find((entry) => idOf(entry) === selected);
  return (
    <>
      <div class="pk-toolbar">
        <Search label="Search the audit" value={search} onChange={setSearch} />
        <Toggle label="Reads too" value={reads} onChange={setReads} />
      </div>
      {rows?.length ? (
        <Table
          label="Audit"
          rows={rows}
          columns={COLUMNS}
          id={idOf}
          selected={selected}
          onSelect={setSelected}
        />
      ) : (
        rows && (
          <Empty>{search ? "No entry matches." : "Nothing has been changed or refused."}</Empty>
        )
      )}
      {chosen && (
        <section class="pk-detail pk-fixed" aria-label="Entry">
          <Facts
            of={{
              Principal: chosen.principal,
              Service: chosen.target,
              Operation: chosen.operation,
              Outcome: chosen.outcome,
              Request: chosen.request_id,
              Trace: chosen.trace_id,
            }}
          />
        </section>
      )}
    </>
  );
}
