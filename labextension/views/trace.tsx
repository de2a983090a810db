/** The messages of one cell, as a sequence diagram. */

import { useRef } from "preact/hooks";
import * as format from "../format";
import { useSize } from "../hooks";
import { Empty } from "../parts/basics";

/** Times are seconds from the cell's start. */
export type Message = {
  sender: string;
  receiver: string;
  label: string;
  sent: number;
  answered: number | null;
  outcome: string;
};
export type Trace = { messages: Message[]; cut_short: boolean };

type Arrow = { message: Message; time: number; reply: boolean };

const [GUTTER, HEAD, ROW] = [64, 34, 26]; // pixels
const LANE = { narrowest: 110, widest: 220 };
const clip = (text: string, most: number) =>
  text.length > most ? `${text.slice(0, most - 1)}…` : text;

export function TraceView({ trace: { messages, cut_short } }: { trace: Trace }) {
  const box = useRef<HTMLElement>(null);
  const room = useSize(box).width - GUTTER;
  if (!messages.length) return <Empty>The cell sent no messages.</Empty>;
  const lanes = [...new Set(messages.flatMap(({ sender, receiver }) => [sender, receiver]))];
  const arrows = messages
    .flatMap((message): Arrow[] => [
      { message, time: message.sent, reply: false },
      ...(message.answered === null ? [] : [{ message, time: message.answered, reply: true }]),
    ])
    .sort((a, b) => a.time - b.time);
  const gap = Math.floor(Math.max(LANE.narrowest, Math.min(room / lanes.length, LANE.widest)));
  const x = (lane: string) => GUTTER + (lanes.indexOf(lane) + 0.5) * gap;
  const y = (row: number) => (row + 1) * ROW;
  const rowOf = new Map(arrows.map(({ message }, row) => [message, row])); // of its last arrow
  const [width, height] = [GUTTER + lanes.length * gap, y(arrows.length) - ROW / 2];

  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: so that the keyboard can scroll it */}
      <section ref={box} class="pk-trace" aria-label="Sequence diagram" tabIndex={0}>
        <div class="pk-lanes" style={{ width: `${width}px`, height: `${HEAD}px` }}>
          {lanes.map((lane) => (
            <strong
              key={lane}
              title={lane}
              style={{ left: `${x(lane)}px`, maxWidth: `${gap - 8}px` }}
            >
              {lane}
            </strong>
          ))}
        </div>
        <svg width={width} height={height} aria-label="Messages">
          {lanes.map((lane) => (
            <path key={lane} class="pk-lifeline" d={`M${x(lane)},0V${height}`} />
          ))}
          {arrows.map(({ message, reply }, row) => {
            const rows = reply ? 0 : (rowOf.get(message) ?? row) - row;
            const left = x(message.receiver) - 3;
            return rows > 0 && <rect key={row} x={left} y={y(row)} width={6} height={rows * ROW} />;
          })}
          {arrows.map((arrow, row) => (
            <g key={row} transform={`translate(0,${y(row)})`}>
              <Line arrow={arrow} x={x} />
            </g>
          ))}
        </svg>
      </section>
      <p class="pk-footer pk-dim">
        {format.plural(messages.length, "message")}
        {cut_short && "; later ones were not traced"}
      </p>
    </>
  );
}

function Line({ arrow: { message, time, reply }, x }: { arrow: Arrow; x(lane: string): number }) {
  const { sender, receiver, outcome } = message;
  const [from, to] = reply ? [receiver, sender] : [sender, receiver];
  const failed = reply && outcome !== "ok";
  const took = format.duration(time - message.sent);
  const asked = outcome === "pending" ? `${message.label} (no answer yet)` : message.label;
  const label = !reply ? asked : failed ? `${outcome} after ${took}` : took;
  const heading = Math.sign(x(to) - x(from)) || -1;
  const [start, end] = [x(from) + (from === to ? 3 : 3 * heading), x(to) - 3 * heading];
  const shaft = from === to ? `M${start},-8h24v8H${end}` : `M${start},0H${end}`;
  return (
    <g class={`pk-arrow ${reply ? "pk-reply" : ""} ${failed ? "pk-bad" : ""}`}>
      <title>{`${from} → ${to}: ${label}`}</title>
      <text class="pk-time" x={GUTTER - 6} y={3}>
        {format.duration(time)}
      </text>
      <path d={shaft} />
      <polygon points={`${end},0 ${end - 7 * heading},-3.5 ${end - 7 * heading},3.5`} />
      <text
        x={from === to ? start + 30 : start + 8 * heading}
        y={from === to ? 0 : -5}
        text-anchor={heading < 0 && from !== to ? "end" : "start"}
      >
        {clip(label, Math.max(Math.abs(end - start), LANE.narrowest) / 6.8)}
      </text>
    </g>
  );
}
