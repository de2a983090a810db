/** Figures as text. A figure that is not known is a dash. */

type Show = (value: number | null | undefined) => string;

const known =
  (show: (value: number) => string): Show =>
  (value) =>
    value == null ? "–" : show(value);

const grouped = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = (value: number) => String(Number(value.toPrecision(3)));

/** In the first unit, given as [size, name, limit], whose limit `value` is under. */
const scaled = (units: [number, string, number][]) =>
  known((value) => {
    const [size, name] = units.find(([, , limit]) => value < limit * 0.9995) ?? [1, ""];
    return `${threeDigits(value / size)} ${name}`;
  });

export const count = known(grouped.format);
export const percent = known((value) => `${Math.round(value)}%`);
export const rate = known((value) => `${brief.format(Math.round(value * 10) / 10)}/s`);
export const score = known((value) => String(Number(value.toPrecision(6))));
export const clock = known((unixMs) => new Date(unixMs).toLocaleTimeString("en-GB"));

export const bytes = scaled([
  [1, "B", 1e3],
  [1e3, "kB", 1e6],
  [1e6, "MB", 1e9],
  [1e9, "GB", 1e12],
  [1e12, "TB", Infinity],
]);

export const duration = scaled([
  [1e-6, "µs", 1e-3],
  [1e-3, "ms", 1],
  [1, "s", 120],
  [60, "min", 7200],
  [3600, "h", Infinity],
]);

/** In whole seconds, so that it does not flicker. */
export const age = known((seconds) => (seconds < 1 ? "0 s" : duration(Math.floor(seconds))));

export const plural = (amount: number, noun: string) =>
  `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Whether every word of `search` is in one of `texts`. */
export function matches(search: string, ...texts: unknown[]): boolean {
  const text = search && texts.join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(" ")
    .every((word) => text.includes(word));
}
