/**
 * Outputs that were read from a notebook's file. Their widgets may have gone with a kernel, or be
 * stuck behind a busy one, so they are drawn from their description and follow the notebook.
 */

import type { NotebookPanel } from "@jupyterlab/notebook";
import type { IRenderMime } from "@jupyterlab/rendermime-interfaces";
import { Panel } from "@lumino/widgets";
import { useState } from "preact/hooks";
import { Contents, type Shown } from "../contents";
import { Connection, mount } from "../hooks";
import { Followed, type Following, useFollowed, useServer, type WireTo } from "./following";

const DESCRIPTION = "application/vnd.pulsing.view+json";
const WIDGET = "application/vnd.jupyter.widget-view+json";
const RANK = -20; // before that of widgets

const widgetOf = (data: unknown) =>
  (data as Record<string, { model_id?: string }> | undefined)?.[WIDGET]?.model_id;

export function drawSavedViews(panel: NotebookPanel, wire: WireTo): void {
  const notebook = new Followed(panel);
  const saved = panel.context.ready.then(() => {
    const cells = panel.context.model.sharedModel.cells;
    const outputs = cells.flatMap((cell) => ("outputs" in cell ? cell.outputs : []));
    return new Set(outputs.map((output) => widgetOf(output.data)));
  });

  class Output extends Panel implements IRenderMime.IRenderer {
    private life = new AbortController();

    async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
      const { rendermime } = panel.content;
      const fresh = !(await saved).has(widgetOf(model.data)) && rendermime.getFactory(WIDGET);
      if (this.isDisposed) return;
      this.clear();
      if (fresh) {
        const widget = rendermime.createRenderer(WIDGET);
        this.addWidget(widget);
        return widget.renderModel(model);
      }
      const node = this.node.appendChild(document.createElement("div"));
      node.className = "pk-widget";
      const shown = model.data[DESCRIPTION] as Shown;
      mount(node, <Saved {...{ notebook, wire, node, shown }} />, this.life.signal);
    }

    override dispose(): void {
      this.life.abort();
      super.dispose();
    }

    private clear(): void {
      this.life.abort();
      this.life = new AbortController();
      this.widgets[0]?.dispose();
      this.node.replaceChildren();
    }
  }

  const factory = { safe: false, mimeTypes: [DESCRIPTION], createRenderer: () => new Output() };
  panel.content.rendermime.addFactory(factory, RANK);
}

function Saved({ notebook, wire, node, shown }: Following & { shown: Shown }) {
  const [view, setView] = useState(shown.view);
  const { kernel } = useFollowed(notebook);
  return (
    <Connection.Provider value={useServer(wire, kernel, node)}>
      <Contents shown={{ ...shown, view }} onView={setView} />
    </Connection.Provider>
  );
}
