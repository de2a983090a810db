/** The dashboard as a Lumino widget, for the sidebar and the main area. */

import { LabIcon } from "@jupyterlab/ui-components";
import type { Message } from "@lumino/messaging";
import { Widget } from "@lumino/widgets";
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Dashboard, type ViewName } from "../dashboard";
import { Connection, prepare } from "../hooks";
import { Empty } from "../parts/basics";
import { type Followed, type Following, useFollowed, useServer, type WireTo } from "./following";
import svgstr from "./icon.svg";
import { type Orphan, Orphans } from "./orphans";

const icon = new LabIcon({ name: "pulsing-kernel:icon", svgstr });

/** It holds nothing while it is hidden, but remembers its view. */
export class Panel extends Widget {
  private view: ViewName = "actors";

  constructor(
    id: string,
    private notebook: Followed,
    private wire: WireTo,
  ) {
    super();
    this.id = id;
    this.title.icon = icon;
    this.title.caption = "Pulsing";
    this.addClass("pk-panel");
    prepare(this.node);
  }

  showView = (view: ViewName): void => {
    this.view = view;
    this.draw(this.isVisible);
  };

  protected override onAfterAttach(): void {
    this.draw(this.isVisible);
  }

  protected override onAfterShow(): void {
    this.draw(true);
  }

  protected override onAfterHide(): void {
    this.draw(false);
  }

  protected override onBeforeDetach(): void {
    this.draw(false);
  }

  protected override onActivateRequest(): void {
    this.node.querySelector<HTMLElement>('[role="tab"][aria-selected="true"]')?.focus();
  }

  protected override onCloseRequest(message: Message): void {
    super.onCloseRequest(message);
    this.dispose();
  }

  private draw(visible: boolean): void {
    const { notebook, wire, node, view, showView } = this;
    render(visible && <Contents {...{ notebook, wire, node, view }} onView={showView} />, node);
  }
}

function Contents(props: Following & { view: ViewName; onView(view: ViewName): void }) {
  const notebook = useFollowed(props.notebook);
  const [orphan, setOrphan] = useState<Orphan>();
  useEffect(() => setOrphan(undefined), [notebook.name, notebook.kernel]);
  const { name, kernel } = orphan ?? notebook;
  return (
    <Connection.Provider value={useServer(props.wire, kernel, props.node)}>
      <div class="pk-title">
        <strong>Pulsing</strong>
        <span class="pk-dim">{name}</span>
        {orphan && (
          <button type="button" onClick={() => setOrphan(undefined)}>
            Back
          </button>
        )}
      </div>
      {kernel ? (
        <Dashboard key={kernel} view={props.view} onView={props.onView} />
      ) : (
        <Empty>{name ? "This notebook has no kernel." : "Open a notebook to see its node."}</Empty>
      )}
      <Orphans onInspect={setOrphan} />
    </Connection.Provider>
  );
}
