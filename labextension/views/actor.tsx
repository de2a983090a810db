/** One actor: its figures, its logs and stack, and what can be done to it. */

import { useState } from "preact/hooks";
import * as format from "../format";
import { type Course, METRICS, type Metric, useCourses } from "../history";
import { useFetched, useQuery } from "../hooks";
import { type Action, Actions } from "../parts/action";
import {
  Badge,
  Empty,
  Facts,
  Output,
  Problem,
  plainText,
  Sparkline,
  Tabs,
  Tile,
} from "../parts/basics";
import { ACTORS, type Actor, hasEnded } from "../records";

const LOG_LINES = 500;
const LOG_CHARACTERS = 100_000;

/** Follows a name from one actor to the next that bears it. */
export function WatchView({ subject }: { subject: string }) {
  const actors = useQuery(ACTORS)?.actors;
  const courses = useCourses();
  const actor = actors?.findLast(({ name }) => name === subject);
  if (!actor) return actors ? <Empty>No actor is named {subject} now.</Empty> : null;
  return <ActorDetail key={actor.actor_id} actor={actor} course={courses.get(actor.actor_id)} />;
}

export function Trend({ course, metric }: { course?: Course; metric: Metric }) {
  const values = course?.past.map((point) => point[metric]) ?? [];
  return <Sparkline values={values} floor={METRICS[metric].floor} />;
}

export function actionsFor({ name, actor_id }: Actor): [Action, Action, Action] {
  const action = (label: string, warning: string, done?: string): Action => ({
    label,
    query: ["actors@1", label.toLowerCase(), { name: actor_id }],
    confirm: { question: `${label} ${name}?`, warning },
    done,
  });
  return [
    action("Upgrade", "It gets the latest code of its class, and keeps its state.", "Upgraded."),
    action("Restart", "Its state is lost, and __init__ runs again.", "Restarted."),
    action("Stop", "Its state is lost, and calls that have not finished fail."),
  ];
}

export function ActorDetail({ actor, course }: { actor: Actor; course?: Course }) {
  const [tab, setTab] = useState<"logs" | "stack">("logs");
  const ended = hasEnded(actor);
  const figures = course?.figures;
  return (
    <section class="pk-detail" aria-label={`Actor ${actor.name}`}>
      <div class="pk-heading">
        <strong>{actor.name}</strong>
        <Badge state={actor.state} />
        {!ended && <Actions of={actionsFor(actor)} />}
      </div>
      {actor.cause && (
        <p class={actor.state === "failed" ? "pk-problem" : "pk-dim"}>
          {ended ? "It" : "Its previous life"} {actor.cause}
        </p>
      )}
      <Facts
        of={{
          Type: actor.actor_type,
          Host: actor.host,
          Process: actor.placement === "kernel" ? "its caller’s" : actor.pid,
          Up: !ended && format.age(actor.uptime_secs),
          Calls: figures && format.count(figures.calls),
          Errors: figures && format.count(figures.errors),
          p50: figures?.latency_p50_secs && format.duration(figures.latency_p50_secs),
          p99: figures?.latency_p99_secs && format.duration(figures.latency_p99_secs),
          Restarts: actor.restarts || null,
          Kept: actor.keep && "yes",
        }}
      />
      {!ended && (
        <div class="pk-tiles">
          {(Object.keys(METRICS) as Metric[]).map((name) => (
            <Tile
              key={name}
              title={METRICS[name].title}
              value={METRICS[name].show(course?.now[name])}
            >
              <Trend course={course} metric={name} />
            </Tile>
          ))}
        </div>
      )}
      {!ended && (
        <Tabs
          label="Inside"
          tabs={{ logs: "Logs", stack: "Stack" }}
          current={tab}
          onChange={setTab}
        />
      )}
      {tab === "logs" || ended ? <Logs id={actor.actor_id} /> : <Stack id={actor.actor_id} />}
    </section>
  );
}

function Logs({ id }: { id: string }) {
  const log = useQuery<{ text: string }>(["actors@1", "logs", { name: id, lines: LOG_LINES }]);
  return (
    <Output label="Logs" follow>
      {plainText(log?.text.slice(-LOG_CHARACTERS) ?? "") ||
        (log && <span class="pk-dim">It has printed nothing.</span>)}
    </Output>
  );
}

/** Taken only on request, since it signals the actor's process. */
function Stack({ id }: { id: string }) {
  const [looks, setLooks] = useState(0);
  const reply = useFetched<{ text: string }>(["actors@1", "stack", { name: id }], looks);
  return (
    <>
      {reply.error ? (
        <Problem error={reply.error} />
      ) : (
        <Output label="Stack">{reply.body?.text}</Output>
      )}
      <button type="button" onClick={() => setLooks(looks + 1)}>
        Look again
      </button>
    </>
  );
}
