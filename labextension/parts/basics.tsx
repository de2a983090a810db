/** Small parts that all views share. They take text, and never markup. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Failure } from "../client";

const TONES = {
  good: "ready running healthy ok active",
  busy: "booting starting stopping restarting draining degraded asking proposed validated staged checked canary",
  bad: "failed unhealthy error denied rejected rolled_back",
};

export function tone(state: string): string {
  const word = state.toLowerCase();
  return Object.entries(TONES).find(([, words]) => words.split(" ").includes(word))?.[0] ?? "idle";
}

/** A state in words, with its colour. */
export function Badge({ state, as }: { state: string; as?: string }) {
  return <span class={`pk-badge pk-${as ?? tone(state)}`}>{state.replace("_", " ")}</span>;
}

export function Empty({ children, hint }: { children: ComponentChildren; hint?: string }) {
  return (
    <div class="pk-empty" role="status">
      <p>{children}</p>
      {hint && <code>{hint}</code>}
    </div>
  );
}

export function Problem({ error }: { error: Failure }) {
  return (
    <p class="pk-problem" role="alert">
      {error.message} <span class="pk-dim">{error.code}</span>
    </p>
  );
}

export function Section({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <section class="pk-section" aria-label={title}>
      <div class="pk-caption">{title}</div>
      {children}
    </section>
  );
}

export function Tile(props: { title: string; value: string; children?: ComponentChildren }) {
  return (
    <div class="pk-tile">
      <span class="pk-dim">{props.title}</span>
      <strong>{props.value}</strong>
      {props.children}
    </div>
  );
}

/** Labelled values in a line. Those that are empty are left out. */
export function Facts({ of }: { of: Record<string, string | number | false | null | undefined> }) {
  const shown = Object.entries(of).filter(([, value]) => value || value === 0);
  return (
    <div class="pk-facts">
      {shown.map(([label, value]) => (
        <div key={label}>
          <span class="pk-dim">{label}</span> {value}
        </div>
      ))}
    </div>
  );
}

export function Search(props: { label: string; value: string; onChange(text: string): void }) {
  return (
    <input
      type="search"
      aria-label={props.label}
      placeholder={props.label}
      value={props.value}
      onInput={(event) => props.onChange(event.currentTarget.value)}
    />
  );
}

export function Toggle(props: { label: string; value: boolean; onChange(on: boolean): void }) {
  return (
    <label class="pk-toggle">
      <input type="checkbox" checked={props.value} onChange={() => props.onChange(!props.value)} />
      {props.label}
    </label>
  );
}

/** Preformatted text. With `follow`, it stays at its end unless the reader has scrolled up. */
export function Output(props: {
  label: string;
  follow?: boolean;
  wrap?: boolean;
  children: ComponentChildren;
}) {
  const element = useRef<HTMLElement>(null);
  const atEnd = useRef(true);
  useLayoutEffect(() => {
    if (props.follow && atEnd.current) element.current?.scrollTo(0, element.current.scrollHeight);
  }, [props.follow, props.children]);
  return (
    <section
      ref={element}
      class={`pk-output ${props.wrap ? "pk-wrap" : ""}`}
      aria-label={props.label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: so that the keyboard can scroll it
      tabIndex={0}
      onScroll={({ currentTarget: box }) => {
        atEnd.current = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
      }}
    >
      {props.children}
    </section>
  );
}

/** Without colour codes, and with only the last state of a line that was overwritten. */
export function plainText(text: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: colour codes start with one
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** With characters that would hide or reorder text written out, so that code reads as it runs. */
export function visible(text: string): string {
  const written = (mark: string) => `\\u{${mark.codePointAt(0)?.toString(16)}}`;
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, written);
}

type Values = (number | null)[];

const FEWEST_POINTS = 8; // a shorter course does not fill the width

/** From zero up to the highest value, or to `floor`. */
export function Sparkline(props: { values: Values; floor?: number }) {
  const values = props.values.filter((value) => value !== null);
  const top = Math.max(props.floor ?? 0, ...values) || 1;
  const points = Math.max(values.length, FEWEST_POINTS);
  const first = points - values.length;
  const line = values.map((value, i) => `${first + i},${(19 - (17 * value) / top).toFixed(1)}`);
  const last = points - 1;
  return (
    <svg class="pk-spark" viewBox={`0 0 ${last} 20`} preserveAspectRatio="none" aria-hidden="true">
      {line.length > 1 && <polygon points={`${first},20 ${line.join(" ")} ${last},20`} />}
      <polyline points={line.join(" ")} />
    </svg>
  );
}

export function Tabs<T extends string>(props: {
  label: string;
  tabs: Record<T, ComponentChildren>;
  current: T;
  onChange(tab: NoInfer<T>): void;
}) {
  const names = Object.keys(props.tabs) as T[];
  const onKeyDown = (event: KeyboardEvent & { currentTarget: HTMLElement }) => {
    const at = names.indexOf(props.current);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    const buttons = [...event.currentTarget.querySelectorAll("button")];
    const button = buttons.at(to % names.length);
    button?.focus();
    button?.click();
  };
  return (
    <div class="pk-tabs" role="tablist" aria-label={props.label} onKeyDown={onKeyDown}>
      {names.map((name) => (
        <button
          key={name}
          type="button"
          role="tab"
          aria-selected={name === props.current}
          tabIndex={name === props.current ? 0 : -1}
          onClick={() => props.onChange(name)}
        >
          {props.tabs[name]}
        </button>
      ))}
    </div>
  );
}
