/** Each actor's recent figures, for sparklines. The node keeps totals; this keeps their course. */

import { useMemo } from "preact/hooks";
import type { Client } from "./client";
import * as format from "./format";
import { useClient, useQuery } from "./hooks";
import { type Figures, SNAPSHOT, type Snapshot } from "./records";

const POINTS = 40; // a second apart

/** `floor` is the least that a sparkline's height stands for, so that noise stays flat. */
export const METRICS = {
  rate: { title: "Calls", show: format.rate, floor: 1 },
  latency: { title: "Latency", show: format.duration, floor: 0 },
  queue: { title: "Queue", show: format.count, floor: 2 },
  cpu: { title: "CPU", show: format.percent, floor: 100 },
  memory: { title: "Memory", show: format.bytes, floor: 0 },
};
export type Metric = keyof typeof METRICS;
export type Point = Record<Metric, number | null>;
export type Course = { figures: Figures; now: Point; past: Point[]; base: Figures; since: number };

const histories = new WeakMap<Client, Map<string, Course>>(); // they outlast a change of view

export function useCourses(): Map<string, Course> {
  const client = useClient();
  const snapshot = useQuery(SNAPSHOT);
  return useMemo(() => {
    const before = histories.get(client) ?? new Map<string, Course>();
    if (!snapshot) return before;
    const after = new Map(
      snapshot.actors.map((a) => [a.actor_id, advance(before.get(a.actor_id), a, snapshot)]),
    );
    histories.set(client, after);
    return after;
  }, [client, snapshot]);
}

function advance(course: Course | undefined, figures: Figures, snapshot: Snapshot): Course {
  const time = snapshot.uptime_secs;
  const now: Point = {
    rate: course?.now.rate ?? null,
    latency: course?.now.latency ?? figures.latency_p50_secs,
    queue: figures.queue_depth,
    cpu: figures.cpu_percent,
    memory: figures.memory_bytes,
  };
  if (!course) return { figures, now, past: [], base: figures, since: time };
  const elapsed = time - course.since;
  const calls = figures.calls - course.base.calls;
  const busy = figures.busy_secs - course.base.busy_secs;
  if (elapsed < 0.9) {
    now.cpu = course.now.cpu; // it would flicker
    if (calls && !now.rate) now.rate = calls; // the first calls after a lull show at once
    return { ...course, figures, now };
  }
  now.rate = calls / elapsed;
  if (calls && busy > 0) now.latency = busy / calls;
  return {
    figures,
    now,
    past: [...course.past.slice(1 - POINTS), now],
    base: figures,
    since: time,
  };
}
