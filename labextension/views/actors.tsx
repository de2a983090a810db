/** All the actors, living and ended. */

import { useMemo, useState } from "preact/hooks";
import * as format from "../format";
import { type Course, METRICS, type Metric, useCourses } from "../history";
import { useQuery } from "../hooks";
import { Badge, Empty, Search, Toggle } from "../parts/basics";
import { type Column, Table } from "../parts/table";
import { ACTORS, type Actor, hasEnded } from "../records";
import { ActorDetail, Trend } from "./actor";

type Row = Actor & { course?: Course };

const metric = (name: Metric, from: number, width = 124): Column<Row> => ({
  title: METRICS[name].title,
  value: (row) => row.course?.now[name],
  cell: (row) => (
    <span class="pk-trend">
      <Trend course={row.course} metric={name} />
      <span>{METRICS[name].show(row.course?.now[name])}</span>
    </span>
  ),
  numeric: true,
  width,
  from,
});

const COLUMNS: Column<Row>[] = [
  { title: "Name", value: (row) => row.name },
  { title: "Type", value: (row) => row.actor_type, from: 860 },
  { title: "State", value: (row) => row.state, cell: (row) => <Badge {...row} />, width: 76 },
  metric("rate", 0, 116),
  metric("latency", 440),
  metric("queue", 750, 88),
  metric("cpu", 660, 100),
  metric("memory", 560),
];

const HOST = { title: "Host", value: (row: Row) => row.host ?? "local", width: 116, from: 420 };
const WITH_HOST = COLUMNS.map((c) => (c.from ? { ...c, from: c.from + HOST.width } : c));
WITH_HOST.splice(1, 0, HOST);

/** With `members`, only the actors that have those names. */
export function ActorsView({ members }: { members?: string[] }) {
  const all = useQuery(ACTORS)?.actors;
  const actors = useMemo(() => {
    const names = new Set(members);
    return members ? all?.filter(({ name }) => names.has(name)) : all;
  }, [all, members]);
  const courses = useCourses();
  const [search, setSearch] = useState("");
  const [withEnded, setWithEnded] = useState(true);
  const [selected, setSelected] = useState<string>();

  const [living, ended] = useMemo(
    () => [actors?.filter((a) => !hasEnded(a)) ?? [], actors?.filter(hasEnded).reverse() ?? []],
    [actors],
  );
  const rows = useMemo(
    () =>
      [...living, ...(withEnded ? ended : [])]
        .filter((a) => format.matches(search, a.name, a.actor_type, a.state, a.host, a.cause))
        .map((actor): Row => ({ ...actor, course: courses.get(actor.actor_id) })),
    [living, ended, withEnded, search, courses],
  );
  if (!actors) return null;
  if (!actors.length) return <Empty hint="MyClass.spawn()">No actors are running.</Empty>;

  const chosen = actors.find((actor) => actor.actor_id === selected);
  return (
    <>
      <div class="pk-toolbar">
        <Search label="Search actors" value={search} onChange={setSearch} />
        <span class="pk-dim">{format.count(living.length)} alive</span>
        {ended.length > 0 && (
          <Toggle label={`${ended.length} ended`} value={withEnded} onChange={setWithEnded} />
        )}
      </div>
      <Table
        label="Actors"
        rows={rows}
        columns={actors.some((actor) => actor.host) ? WITH_HOST : COLUMNS}
        id={(row) => row.actor_id}
        note={(row) => (hasEnded(row) ? row.cause : null)}
        selected={selected}
        onSelect={setSelected}
      />
      {!rows.length && <Empty>No actor matches.</Empty>}
      {chosen && (
        <ActorDetail key={selected} actor={chosen} course={courses.get(chosen.actor_id)} />
      )}
    </>
  );
}
