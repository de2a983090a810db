"""The JupyterLab extension: sidebar, status bar and palette."""

import os
import signal

from browsing import WORKER, confirm, hold_the_gil, row
from helpers import Gate, eventually, wait_for_exit
from playwright.sync_api import expect


def test_the_sidebar_and_status_bar_follow_the_active_notebook(lab):
    lab.run(WORKER + "Worker.spawn(name='first'); Worker.spawn(name='second');")
    expect(lab.status).to_have_text("Pulsing: 2 actors")
    lab.status.get_by_role("button").click()
    expect(row(lab.sidebar, "first")).to_be_visible()
    earlier = lab.name

    lab.open_notebook("python3")
    expect(lab.sidebar).to_contain_text("This notebook has no node")
    expect(lab.status).to_have_text("")
    lab.run(WORKER + "Worker.spawn(name='other');")
    expect(row(lab.sidebar, "other")).to_be_visible()
    expect(row(lab.sidebar, "first")).to_have_count(0)
    expect(lab.status).to_have_text("Pulsing: 1 actor")

    lab.command("docmanager:open", path=earlier)
    expect(row(lab.sidebar, "first")).to_be_visible()


def test_an_actor_is_inspected_and_stopped_while_the_kernel_holds_the_gil(lab, tmp_path):
    busy, stuck = Gate(tmp_path / "kernel"), Gate(tmp_path / "actor")
    started = f"w = Worker.spawn(name='stuck'); w.wait_at({stuck.path!r}); w.count();"
    lab.run(WORKER + started)
    with stuck.reached(), hold_the_gil(lab, busy):
        lab.command("pulsing:show-actors")
        row(lab.sidebar, "stuck").click()
        lab.sidebar.get_by_role("tab", name="Stack").click()
        expect(lab.sidebar.get_by_role("region", name="Stack")).to_contain_text("wait_at")
        confirm(lab.sidebar, "Stop")
        expect(row(lab.sidebar, "stuck")).to_contain_text("was stopped")
    lab.finish()


def test_a_kept_actor_is_shown_across_a_restart_and_a_reload(lab):
    lab.run(
        WORKER + "await Worker.options(keep=True).spawn(name='kept'); Worker.spawn(name='not');"
    )
    lab.command("pulsing:show-actors")
    expect(row(lab.sidebar, "not")).to_contain_text("running")
    lab.restart_kernel()
    expect(row(lab.sidebar, "not")).to_contain_text("ended with its kernel")
    lab.reload()
    expect(row(lab.sidebar, "kept")).to_contain_text("running")

    lab.run("import pulsing_kernel as pk; pk.shutdown()")
    expect(lab.sidebar).to_contain_text("no node")
    lab.run(WORKER + "Worker.spawn(name='fresh');")
    expect(row(lab.sidebar, "fresh")).to_be_visible()
    expect(row(lab.sidebar, "kept")).to_have_count(0)


def test_the_node_of_a_kernel_that_has_gone_is_listed_inspected_and_ended(lab):
    spawns = "a, b = (Worker.options(keep=True).spawn(name=name) for name in ('model', 'cache'))"
    report = "print(os.getpid(), a.pid().result(), b.pid().result())"
    kernel, model, cache = map(int, lab.run(f"{WORKER}{spawns}\n{report}").inner_text().split())
    os.kill(kernel, signal.SIGSTOP)  # so that Jupyter has to kill it
    name = os.path.basename(lab.name)
    lab.close_notebooks()
    wait_for_exit(kernel)

    lab.command("pulsing:show-actors")
    orphans = lab.sidebar.get_by_role("region", name="Nodes without a kernel")
    expect(orphans).to_contain_text("Has kept model, cache")
    orphans.get_by_role("button", name=name).click()
    expect(lab.sidebar).to_contain_text("The kernel has gone")
    row(lab.sidebar, "cache").click()
    confirm(lab.sidebar, "Stop")
    wait_for_exit(cache)
    confirm(orphans, "End")
    wait_for_exit(model)
    expect(orphans).to_have_count(0)


def test_the_palette_opens_a_dashboard_and_stops_an_actor(lab):
    lab.run(WORKER + "await Worker.spawn(name='victim');")
    page = lab.page

    def choose(label):
        lab.command("apputils:activate-command-palette")
        page.locator(".lm-CommandPalette-input").fill(label)
        page.locator(".lm-CommandPalette-item", has_text=label).click()

    choose("Open Pulsing Dashboard")
    victim = row(page.locator("#pulsing-dashboard"), "victim")
    expect(victim).to_contain_text("running")
    choose("Stop a Pulsing Actor")
    page.get_by_role("button", name="Ok", exact=True).click()
    expect(page.locator(".jp-Dialog")).to_contain_text("Stop victim?")
    page.locator(".jp-Dialog").get_by_role("button", name="Stop").click()
    expect(victim).to_contain_text("was stopped")


def test_views_that_are_hidden_or_closed_hold_no_connection(lab):
    def only_open(count):
        """Besides the status bar's. Playwright delivers events while it is being called."""
        lab.page.evaluate("0")
        return sum(not socket.is_closed() for socket in lab.sockets) == count + 1

    lab.command("pulsing:show-node")
    widget = lab.show("%pulsing dash")
    expect(widget).to_contain_text("No actors")
    eventually(lambda: only_open(2))
    lab.command("application:toggle-right-area")
    eventually(lambda: only_open(1))

    lab.run("print('\\n' * 200)").last.evaluate("output => output.scrollIntoView(false)")
    eventually(lambda: only_open(0))
    lab.page.evaluate("panel().content.scrollToItem(0)")
    eventually(lambda: only_open(1))
    lab.command("notebook:clear-all-cell-outputs")
    eventually(lambda: only_open(0))
