/** The family tree of a service: generations from left to right, the better ones higher. */

import { useRef } from "preact/hooks";
import * as format from "../format";
import { useSize } from "../hooks";
import { tone } from "../parts/basics";
import type { Generation } from "./generation";

const [MARGIN, TOP, SCORES, FOOT, WIDEST_STEP] = [32, 22, 72, 22, 84]; // pixels

type Props = { generations: Generation[]; chosen: Generation; onSelect(number: number): void };

export function Lineage({ generations, chosen, onSelect }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const { width } = useSize(box);
  const step = Math.min((width - 2 * MARGIN) / (generations.length - 1 || 1), WIDEST_STEP);
  const scores = generations.flatMap(({ score }) => score ?? []);
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  const ground = TOP + (scores.length ? SCORES + 16 : 4); // where those without a score lie
  const places = new Map(
    generations.map((generation, index) => {
      const { number, score } = generation;
      const y = score === null ? ground : TOP + (SCORES * (high - score)) / (high - low || 1);
      return [number, { generation, x: MARGIN + index * step, y }];
    }),
  );

  const ancestors = new Set<number>();
  for (let at = places.get(chosen.number); at && !ancestors.has(at.generation.number);) {
    ancestors.add(at.generation.number);
    at = places.get(at.generation.parent ?? -1);
  }
  const edges = (ancestral: boolean) =>
    [...places.values()].flatMap(({ generation, x, y }) => {
      const from = places.get(generation.parent ?? -1);
      if (!from || ancestors.has(generation.number) !== ancestral) return [];
      const middle = (from.x + x) / 2;
      const arch = from.y === y && x - from.x > 1.5 * step ? 22 : 0; // over those in between
      return `M${from.x},${from.y}C${middle},${from.y - arch} ${middle},${y - arch} ${x},${y}`;
    });

  const radius = Math.max(2, Math.min(5, step / 3));
  return (
    <div ref={box} class="pk-lineage">
      <svg width={width} height={ground + FOOT} role="img" aria-label="Lineage">
        <path d={edges(false).join("")} />
        <path class="pk-ancestry" d={edges(true).join("")} />
        {[...places.values()].map(({ generation: { number, score, state }, x, y }) => {
          const picked = number === chosen.number;
          return (
            // biome-ignore lint/a11y/noStaticElementInteractions: the table does this by keyboard
            <g key={number} class={`pk-${tone(state)}`} onClick={() => onSelect(number)}>
              <title>{`#${number} ${state}${score === null ? "" : `, ${format.score(score)}`}`}</title>
              <circle cx={x} cy={y} r={picked ? 6 : radius} class={picked ? "pk-picked" : ""} />
              {score !== null && (picked || step > 44) && (
                <text x={x} y={y - 10}>
                  {Number(score.toPrecision(3))}
                </text>
              )}
              {(picked || step > 30) && (
                <text x={x} y={ground + FOOT - 4} class="pk-number">
                  #{number}
                </text>
              )}
            </g>
          );
        })}
      </svg>
    </div>
  );
}
