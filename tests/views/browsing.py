"""A real Jupyter server, and a notebook of it in Chromium."""

import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
from contextlib import suppress

from helpers import PATIENCE, eventually
from playwright.sync_api import expect

expect.set_options(timeout=PATIENCE * 1000)
QUIET = "--disable-background-networking", "--disable-component-update", "--disable-sync"
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"kernelShutdown": False},
}
_numbers = itertools.count(1)


def launch(playwright):
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    return playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-gpu"])


class Server:
    """JupyterLab and Notebook 7 on loopback, with a token and under a base URL."""

    def __init__(self, folder, *options):
        self.root, self.token = folder / "notebooks", secrets.token_hex(16)
        self.root.mkdir()
        for name, settings in SETTINGS.items():
            file = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps(settings))
        homes = "XDG_CONFIG_HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"
        env = os.environ | {name: str(folder / name.lower()) for name in homes}
        env["JUPYTER_RUNTIME_DIR"] = str(folder / "runtime")
        env["JUPYTERLAB_SETTINGS_DIR"] = str(folder / "settings")
        env["JUPYTER_TOKEN"] = self.token
        command = [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
            *("--ip=127.0.0.1", "--port=0", "--ServerApp.base_url=/user/ada/"),
            *("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
            *("--JupyterNotebookApp.expose_app_in_browser=True", "--LabApp.news_url=None"),
            *options,
        ]
        self.log = folder / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.root, env=env, stdout=log, stderr=log)
        info = folder / "runtime" / f"jpserver-{self.process.pid}.json"
        self.url = json.loads(eventually(lambda: info.exists() and info.read_text()))["url"]
        eventually(self._listens)  # it writes that file first

    def _listens(self):
        with suppress(urllib.error.URLError):
            return self.api("GET", "status")

    def api(self, method, path, body=None):
        with self._open(method, path, body) as reply:
            return json.loads(reply.read() or "null")

    def cookie(self):
        """What a browser holds once it has logged in."""
        with self._open("GET", "me", None) as reply:
            return reply.headers["Set-Cookie"].partition(";")[0]

    def _open(self, method, path, body):
        headers = {"Authorization": f"token {self.token}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}api/{path}", data, headers, method=method)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

    def new_notebook(self, kernel="pulsing"):
        """In a folder of its own, since an archive lies beside its notebook."""
        name = f"{(number := next(_numbers))}/notebook-{number}.ipynb"
        (self.root / name).parent.mkdir()
        spec = {"kernelspec": {"name": kernel, "display_name": kernel}}
        content = {"cells": [], "metadata": spec, "nbformat": 4, "nbformat_minor": 5}
        (self.root / name).write_text(json.dumps(content))
        return name

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)


class Page:
    """One browser tab. `errors` holds the views' exceptions, and requests that leave the server."""

    def __init__(self, browser, server, app="lab", **options):
        options = {"viewport": {"width": 1400, "height": 900}} | options
        self.server, self.errors = server, []
        self.page = page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", self._on_error)
        page.on("request", self._on_request)
        self.sockets = []  # to the server extension
        self.last_sent = {}  # by socket
        page.on("websocket", self._on_socket)
        self.sidebar = page.locator("#pulsing-sidebar")
        self.status = page.locator(".pk-status")
        if app == "lab":
            page.goto(f"{server.url}lab/workspaces/w{next(_numbers)}?token={server.token}")
            self._wait_for("window.jupyterapp?.restored.then(() => true)")
        else:
            self.name = server.new_notebook()
            page.goto(f"{server.url}notebooks/{self.name}?token={server.token}")
            self._prepare()

    def open_notebook(self, kernel="pulsing"):
        self.name = self.server.new_notebook(kernel)
        self.command("docmanager:open", path=self.name)
        self._prepare()

    def command(self, name, **args):
        script = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})"
        self.page.evaluate(script, [name, args])

    def start(self, source):
        """Add a cell and run it, without waiting. Returns its output area."""
        mark = f"cell-{next(_numbers)}"
        script = """([source, mark]) => {
            const notebook = panel().content;
            notebook.model.sharedModel.addCell({cell_type: "code", source});
            notebook.activeCellIndex = notebook.widgets.length - 1;
            notebook.activeCell.addClass(mark);
            notebook.scrollToItem(notebook.activeCellIndex, "start");
            window.running = jupyterapp.commands.execute("notebook:run-cell");
        }"""
        self.page.evaluate(script, [textwrap.dedent(source).strip("\n"), mark])
        return self.page.locator(f".{mark} .jp-OutputArea").first

    def finish(self):
        """Wait for the cell that was started last, which must succeed."""
        script = "running.then(() => panel().content.widgets.at(-1).model.outputs.toJSON())"
        outputs = self.page.evaluate(script)
        assert not [o for o in outputs if o["output_type"] == "error"], outputs

    def run(self, source):
        output = self.start(source)
        self.finish()
        return output

    def show(self, source):
        """The widget that a cell shows."""
        widget = self.run(source).locator(".pk-widget")
        widget.scroll_into_view_if_needed()
        return widget

    def restart_kernel(self):
        self.page.evaluate("panel().sessionContext.restartKernel()")
        self._prepare()

    def reload(self):
        self.command("docmanager:save")
        self.sockets.clear()
        self.page.reload()
        self._wait_for_kernel()

    def close_notebooks(self):
        self.page.evaluate("[...jupyterapp.shell.widgets('main')].forEach((w) => w.dispose())")
        for session in self.server.api("GET", "sessions"):
            self.server.api("DELETE", f"sessions/{session['id']}")

    def _prepare(self):
        self._wait_for_kernel()
        self.run("import pulsing_kernel as pk")

    def _wait_for_kernel(self):
        define = """name => { window.panel = () => [...jupyterapp.shell.widgets("main")].find(
            (widget) => widget.context?.path === name) }"""
        self.page.evaluate(define, self.name)
        self._wait_for(
            "window.jupyterapp && panel()?.isRevealed && "
            "panel().sessionContext.session?.kernel?.connectionStatus === 'connected'"
        )

    def _wait_for(self, expression):
        self.page.wait_for_function(f"() => {expression}")

    def _on_socket(self, socket):
        if "/pulsing?" in socket.url:
            self.sockets.append(socket)
            socket.on("framesent", lambda frame: self.last_sent.update({socket: frame}))

    def _on_error(self, error):
        if "pulsing-kernel" in error.stack or "blob:" in error.stack:  # widgets run from a blob
            self.errors.append(error.stack)

    def _on_request(self, request):
        if request.url.startswith("http") and not request.url.startswith(self.server.url):
            self.errors.append(f"a request left the server: {request.url}")


def row(view, name):
    return view.get_by_role("row").filter(
        has=view.page.get_by_role("gridcell", name=name, exact=True)
    )


def confirm(view, label):
    """Click a button, then the one of the same name in the dialog that it opens."""
    view.get_by_role("button", name=label, exact=True).click()
    view.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()


WORKER = """
import os
@pk.remote
class Worker:
    def __init__(self): self.calls = 0
    def count(self): self.calls += 1; return self.calls
    def say(self, text): print(text)
    def pid(self): return os.getpid()
    def die(self): os._exit(3)
    def hold(self, value): self.held = value
    def wait_at(self, path): open(path).read()
    def hire(self, name): pk.remote(type(self)).spawn(name=name)
"""
MARKUP = "<img src=x onerror=alert(1)>$x^2$"


def hold_the_gil(page, gate):
    """Block the kernel, with no other thread able to run, until the gate's file is closed."""
    page.start(f"import ctypes\nctypes.PyDLL(None).system(b'cat {gate.path}')")
    return gate.reached()
