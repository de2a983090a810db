/** A notebook, the kernel that it has, and the way to that kernel's node. */

import type { NotebookPanel } from "@jupyterlab/notebook";
import { useEffect, useMemo, useState } from "preact/hooks";
import { Client, type Wire } from "../client";
import { onVisibility } from "../hooks";

export type WireTo = (kernel: string) => Wire;
export type Following = { notebook: Followed; wire: WireTo; node: HTMLElement };

export class Followed extends EventTarget {
  private panel: NotebookPanel | null = null;

  constructor(panel: NotebookPanel | null) {
    super();
    this.follow(panel);
  }

  /** Empty without a notebook. */
  get name(): string {
    return this.panel?.title.label ?? "";
  }

  /** The kernel's id, which a restart keeps. Empty without a kernel. */
  get kernel(): string {
    return this.panel?.sessionContext.session?.kernel?.id ?? "";
  }

  follow(panel: NotebookPanel | null): void {
    this.panel?.sessionContext.kernelChanged.disconnect(this.announce, this);
    this.panel?.title.changed.disconnect(this.announce, this);
    this.panel = panel;
    panel?.sessionContext.kernelChanged.connect(this.announce, this);
    panel?.title.changed.connect(this.announce, this);
    this.announce();
  }

  private announce(): void {
    this.dispatchEvent(new Event("change"));
  }
}

export function useFollowed(notebook: Followed): { name: string; kernel: string } {
  const [, redraw] = useState({});
  useEffect(() => {
    const onChange = () => redraw({});
    onChange();
    notebook.addEventListener("change", onChange);
    return () => notebook.removeEventListener("change", onChange);
  }, [notebook]);
  return { name: notebook.name, kernel: notebook.kernel };
}

/** A client for `kernel` that refreshes only while `node` is on screen. */
export function useServer(wire: WireTo, kernel: string, node: HTMLElement): Client {
  const client = useMemo(() => new Client(wire(kernel)), [wire, kernel]);
  useEffect(() => {
    const life = new AbortController();
    onVisibility(node, (visible) => client.setVisible(visible), life.signal);
    return () => life.abort();
  }, [client, node]);
  return client;
}
