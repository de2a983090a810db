/** The directory, and each service's manifest with a form for every operation. */

import { useState } from "preact/hooks";
import * as format from "../format";
import { useQuery } from "../hooks";
import { Badge, Empty, Facts } from "../parts/basics";
import { Form } from "../parts/form";
import { type Column, Table } from "../parts/table";
import { type Manifest, SERVICES, type Service } from "../records";

type Row = Service & { requests: number; refusals: number };

const counter = (title: string, value: (row: Row) => number): Column<Row> => ({
  title,
  value,
  cell: (row) => format.count(value(row)),
  numeric: true,
  width: 90,
  from: 560,
});

const COLUMNS: Column<Row>[] = [
  { title: "Service", value: (row) => row.id },
  { title: "Kind", value: (row) => row.kind, width: 90, from: 380 },
  { title: "State", value: (row) => row.state, cell: (row) => <Badge {...row} />, width: 76 },
  {
    title: "Health",
    value: (row) => row.health,
    cell: (row) => <Badge state={row.health} />,
    width: 86,
  },
  { title: "Detail", value: (row) => row.detail, from: 760 },
  counter("Requests", (row) => row.requests),
  counter("Refusals", (row) => row.refusals),
];

export function ServicesView() {
  const rows = useQuery<{ services: Row[] }>(["metrics@1", "service_health"])?.services;
  const [selected, setSelected] = useState<string>();
  if (!rows) return null;
  const chosen = rows.find(({ id }) => id === selected);
  return (
    <>
      <Table
        label="Services"
        rows={rows}
        columns={COLUMNS}
        id={(row) => row.id}
        selected={selected}
        onSelect={setSelected}
      />
      {chosen && <ServiceDetail key={selected} service={chosen} />}
    </>
  );
}

/** It looks in the list first: asking for a missing service would fill the audit with refusals. */
export function ServiceView({ subject }: { subject: string }) {
  const services = useQuery(SERVICES)?.services;
  const service = services?.find(({ id }) => id === subject);
  if (service) return <ServiceDetail service={service} />;
  return services ? <Empty>{subject} is not in the directory now.</Empty> : null;
}

function ServiceDetail({ service }: { service: Service }) {
  const { id } = service;
  const manifest = useQuery<{ manifest: Manifest }>([
    "runtime@1",
    "services/get",
    { id },
  ])?.manifest;
  return (
    <section class="pk-detail" aria-label={`Service ${id}`}>
      <div class="pk-heading">
        <strong>{id}</strong>
        <Badge state={service.state} />
        <Badge state={service.health} />
      </div>
      {service.detail && <p class="pk-problem">{service.detail}</p>}
      <Facts
        of={{
          Kind: service.kind,
          Version: service.version,
          Exposure: service.exposure,
          Source: manifest?.source,
          Needs: manifest?.dependencies.join(", "),
          Capabilities: manifest?.capabilities.join(", "),
        }}
      />
      <div class="pk-operations">
        {manifest?.operations.map((operation) => (
          <details key={operation.name} open={manifest.operations.length === 1}>
            <summary>
              <span class="pk-line">
                <strong>{operation.name}</strong>
                <span class="pk-dim">{operation.doc.split("\n")[0]}</span>
                <Badge state={operation.access} />
              </span>
            </summary>
            <Form
              service={id}
              operation={operation}
              confirm={
                operation.access === "Admin" ||
                (operation.access === "Operate" && manifest.source === "builtin")
              }
            />
          </details>
        ))}
      </div>
    </section>
  );
}
