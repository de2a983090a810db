/** How views get their data, and how they are put on a page. */

import { type ComponentChild, createContext, type RefObject, render } from "preact";
import { useContext, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Client, Pace, Reply } from "./client";
import { type QueryFor, SERVICES } from "./records";

export const Connection = createContext<Client | null>(null);

export function useClient(): Client {
  const client = useContext(Connection);
  if (!client) throw new Error("a view needs a Connection above it");
  return client;
}

/** The latest reply to `query`, which is empty at first. */
export function useWatch<T>(client: Client | null, query: QueryFor<T> | null, pace?: Pace) {
  const key = JSON.stringify(query);
  const [latest, setLatest] = useState({ client, key, reply: {} });
  useEffect(() => {
    if (!client || !query) return;
    return client.watch(query, (reply) => setLatest({ client, key, reply }), pace);
  }, [client, key]);
  return (latest.client === client && latest.key === key ? latest.reply : {}) as Reply<T>;
}

export function useQuery<T>(query: QueryFor<T> | null, pace?: Pace): T | undefined {
  return useWatch(useClient(), query, pace).body;
}

/** The reply to a query that is too large to watch. It is asked again when `version` changes. */
export function useFetched<T>(query: QueryFor<T>, version: unknown): Reply<T> {
  const [client, key] = [useClient(), JSON.stringify(query)];
  const [latest, setLatest] = useState({ key, turn: 0, reply: {} });
  const turns = useRef(0);
  useEffect(() => {
    const turn = ++turns.current;
    client
      .ask(query)
      .then((reply) => setLatest((old) => (turn > old.turn ? { key, turn, reply } : old)));
  }, [client, key, version]);
  return latest.key === key ? latest.reply : {};
}

/** Look before asking an optional service: asking a missing one fills the audit with refusals. */
export function useHasService(id: string, pace?: Pace): boolean | undefined {
  return useQuery(SERVICES, pace)?.services.some(
    (each) => each.id === id && each.state === "Ready",
  );
}

export function useSize(element: RefObject<HTMLElement | null>) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const target = element.current;
    if (!target) return;
    const measure = () => setSize({ width: target.clientWidth, height: target.clientHeight });
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    measure();
    observer.observe(target);
    return () => observer.disconnect();
  }, [element]);
  return size;
}

/** Say, until `signal` aborts, whether `element` is on screen in a tab that is showing. */
export function onVisibility(
  element: Element,
  report: (visible: boolean) => void,
  signal: AbortSignal,
): void {
  let onScreen = false;
  const update = () => report(onScreen && !document.hidden);
  const observer = new IntersectionObserver((entries) => {
    onScreen = entries.at(-1)?.isIntersecting ?? false;
    update();
  });
  observer.observe(element);
  document.addEventListener("visibilitychange", update, { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    report(false);
  });
}

/** Make `element` a place for views. */
export function prepare(element: HTMLElement): void {
  element.classList.add("pk", "tex2jax_ignore", "mathjax_ignore");
  element.dataset.lmSuppressShortcuts = "true"; // or a notebook takes the keys for its commands
}

/** Show `view` in `element` until `signal` aborts. */
export function mount(element: HTMLElement, view: ComponentChild, signal: AbortSignal): void {
  prepare(element);
  render(view, element);
  signal.addEventListener("abort", () => render(null, element));
}
