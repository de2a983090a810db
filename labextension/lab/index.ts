/** The JupyterLab extension: a sidebar, a status-bar item and palette commands. */

import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { URLExt } from "@jupyterlab/coreutils";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import type { ServerConnection } from "@jupyterlab/services";
import { IStatusBar } from "@jupyterlab/statusbar";
import { TITLES, type ViewName } from "../dashboard";
import { socketWire } from "../wires";
import { stopActor } from "./commands";
import { Followed } from "./following";
import { drawSavedViews } from "./outputs";
import { Panel } from "./panel";
import { StatusItem } from "./status";

/** The other end is pulsing_kernel/jupyter/server.py. */
function serverWire(settings: ServerConnection.ISettings, kernel: string) {
  const token = settings.appendToken && settings.token ? { token: settings.token } : {};
  const query = URLExt.objectToQueryString({ kernel, ...token });
  return socketWire(() => new settings.WebSocket(URLExt.join(settings.wsUrl, "pulsing") + query));
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker | null,
  palette: ICommandPalette | null,
  statusBar: IStatusBar | null,
  restorer: ILayoutRestorer | null,
): void {
  const wire = (kernel: string) => serverWire(app.serviceManager.serverSettings, kernel);
  globalThis.pulsingServerWire = wire;
  if (!notebooks) return;
  app.docRegistry.addWidgetExtension("Notebook", {
    createNew: (panel) => drawSavedViews(panel as NotebookPanel, wire),
  });
  const active = new Followed(notebooks.currentWidget);
  notebooks.currentChanged.connect((_, panel) => active.follow(panel));

  const sidebar = new Panel("pulsing-sidebar", active, wire);
  app.shell.add(sidebar, "right", { rank: 500 });
  restorer?.add(sidebar, sidebar.id);
  const show = (view: ViewName) => {
    sidebar.showView(view);
    if (!sidebar.isVisible) app.shell.activateById(sidebar.id);
    sidebar.activate();
  };

  let large: Panel | undefined;
  const openLarge = () => {
    if (!large || large.isDisposed) {
      large = new Panel("pulsing-dashboard", active, wire);
      large.title.label = "Pulsing";
      large.title.closable = true;
      app.shell.add(large, "main", { mode: "split-right" });
    }
    app.shell.activateById(large.id);
  };

  statusBar?.registerStatusItem("pulsing-kernel:status", {
    item: new StatusItem(active, wire, show),
    align: "left",
    rank: 10,
  });

  const add = (name: string, label: string, execute: () => unknown, isEnabled?: () => boolean) => {
    const command = `pulsing:${name}`;
    app.commands.addCommand(command, { label, execute, isEnabled });
    palette?.addItem({ command, category: "Pulsing" });
  };
  for (const [view, title] of Object.entries(TITLES)) {
    add(`show-${view}`, `Show Pulsing ${title}`, () => show(view as ViewName));
  }
  add("open-dashboard", "Open Pulsing Dashboard in a Tab", openLarge);
  add(
    "stop-actor",
    "Stop a Pulsing Actor…",
    () => stopActor(wire(active.kernel)),
    () => active.kernel !== "",
  );
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "pulsing-kernel:plugin",
  description: "Live views of the active notebook's Pulsing node.",
  autoStart: true,
  optional: [INotebookTracker, ICommandPalette, IStatusBar, ILayoutRestorer],
  activate,
};

export default plugin;
