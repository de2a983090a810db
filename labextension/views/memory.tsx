/** Shared memory: its regions, who holds them, and how much copying it has saved. */

import * as format from "../format";
import { useQuery } from "../hooks";
import { Empty, Tile } from "../parts/basics";
import { type Column, Table } from "../parts/table";
import { ACTORS, NODE_INFO, ownsProcess, type Region } from "../records";

type Stats = { regions: number; published_regions: number; active_leases: number; bytes: number };
type Transport = { zero_copy_bytes: number; copied_bytes: number };
type Row = Region & { heldBy: string };

function shapes({ arrays }: Region): string {
  const kinds = Map.groupBy(arrays, ({ dtype, shape }) => `${dtype}[${shape.join(", ")}]`);
  return [...kinds]
    .map(([kind, { length }]) => (length > 1 ? `${length} × ${kind}` : kind))
    .join(", ");
}

const names = (region: Region) =>
  Object.entries(region.names)
    .map(([name, generation]) => `${name} #${generation}`)
    .join(", ");

const COLUMNS: Column<Row>[] = [
  { title: "Region", value: (row) => row.region, width: 84, from: 700 },
  { title: "Arrays", value: shapes },
  { title: "Published as", value: names, from: 480 },
  { title: "Held by", value: (row) => row.heldBy },
  {
    title: "Leases",
    value: (row) => row.holders.length + row.descriptors,
    numeric: true,
    width: 70,
    from: 400,
  },
  {
    title: "Size",
    value: (row) => row.bytes,
    cell: (row) => format.bytes(row.bytes),
    numeric: true,
    width: 72,
  },
];

export function MemoryView() {
  const stats = useQuery<Stats>(["shm@1", "stats"]);
  const regions = useQuery<{ regions: Region[] }>(["shm@1", "list"])?.regions;
  const transport = useQuery<Transport>(["metrics@1", "transport"]);
  const actors = useQuery(ACTORS)?.actors ?? [];
  const owner = useQuery(NODE_INFO)?.owner;
  if (!stats || !regions || !transport) return null;

  const holders = new Map(actors.filter(ownsProcess).map((actor) => [actor.pid, actor.name]));
  if (owner?.pid) holders.set(owner.pid, owner.kind ?? "owner");
  const rows = regions.map((region) => ({
    ...region,
    heldBy: region.holders.map((pid) => holders.get(pid) ?? `process ${pid}`).join(", "),
  }));
  const { zero_copy_bytes: shared, copied_bytes: copied } = transport;
  return (
    <>
      <div class="pk-page pk-fixed">
        <div class="pk-tiles">
          <Tile title="In memory" value={format.bytes(stats.bytes)} />
          <Tile title="Regions" value={format.count(stats.regions)} />
          <Tile title="Published" value={format.count(stats.published_regions)} />
          <Tile title="Leases" value={format.count(stats.active_leases)} />
        </div>
        <div class="pk-bar" aria-hidden="true">
          {shared > 0 && <span class="pk-good" style={{ flexGrow: shared }} />}
          {copied > 0 && <span class="pk-busy" style={{ flexGrow: copied }} />}
        </div>
        <div class="pk-legend">
          <span class="pk-line">
            <span class="pk-dot pk-good" />
            {format.bytes(shared)} passed without a copy
          </span>
          <span class="pk-line">
            <span class="pk-dot pk-busy" />
            {format.bytes(copied)} copied
          </span>
        </div>
      </div>
      {rows.length ? (
        <Table label="Regions" rows={rows} columns={COLUMNS} id={(row) => String(row.region)} />
      ) : (
        <Empty hint="pk.shm.share(array)">Nothing is in shared memory.</Empty>
      )}
    </>
  );
}
