/** A unified diff, with its additions and removals coloured. */

import { Output, visible } from "./basics";

const TONES: Record<string, string> = { "+": "pk-good", "-": "pk-bad", "@": "pk-dim" };

export function Diff({ text }: { text: string }) {
  // One element for each run of lines of a kind, so that a long diff stays cheap.
  const runs: { kind: string; text: string }[] = [];
  const lines = visible(text).replace(/\n$/, "").split("\n");
  const isHeader = (at: number) =>
    lines[at]?.startsWith("--- ") &&
    lines[at + 1]?.startsWith("+++ ") &&
    lines[at + 2]?.startsWith("@@");
  lines.forEach((line, at) => {
    const kind = isHeader(at) || isHeader(at - 1) ? "pk-dim" : (TONES[line.charAt(0)] ?? "");
    const last = runs.at(-1);
    if (last?.kind === kind) last.text += `${line}\n`;
    else runs.push({ kind, text: `${line}\n` });
  });
  return (
    <Output label="Diff">
      <div class="pk-diff">
        {runs.map((run, index) => (
          <div key={index} class={run.kind}>
            {run.text}
          </div>
        ))}
      </div>
    </Output>
  );
}
