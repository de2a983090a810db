"""The views as widgets, in JupyterLab and Notebook 7."""

import re
from importlib.util import find_spec

import pytest
from browsing import MARKUP, WORKER, Page, Server, confirm, hold_the_gil, row
from helpers import Gate
from playwright.sync_api import expect


def names(view):
    return view.locator("tbody td:first-child")


def test_actors_are_sorted_searched_and_shown_with_their_figures_and_ends(lab):
    view = lab.show("%pulsing dash")
    expect(view).to_contain_text("No actors are running")
    lab.run(WORKER + "b, a, c = (Worker.spawn(name=f'w{n}') for n in (10, 9, 11))")
    expect(names(view)).to_have_text(["w10", "w9", "w11"])
    view.get_by_role("button", name="Name").click()
    expect(names(view)).to_have_text(["w9", "w10", "w11"])

    lab.run("c.hold(b'x' * 300_000_000).result(); b.die().exception();")
    view.scroll_into_view_if_needed()
    view.get_by_role("button", name="Memory").click()
    expect(names(view)).to_have_text(["w11", "w9", "w10"])
    expect(row(view, "w10")).to_contain_text(re.compile("failed.*3"))
    expect(row(view, "w11").locator("polygon")).to_have_count(5)
    view.get_by_role("searchbox").fill("FAILED")
    expect(names(view)).to_have_text(["w10"])


def test_watch_shows_logs_as_text_and_upgrades_restarts_and_stops(lab):
    lab.run(WORKER + f"w = Worker.spawn(name={MARKUP!r}); w.say('<b>bold</b>'); w.count().result()")
    view = lab.show("%pulsing watch w")
    expect(view.locator("strong").first).to_have_text(MARKUP)
    expect(view.get_by_role("region", name="Logs")).to_have_text("<b>bold</b>")
    expect(view).to_contain_text("Calls 2")
    assert view.locator("img, b, mjx-container").count() == 0

    lab.run(WORKER.replace("+= 1", "+= 100"))
    confirm(view, "Upgrade")
    expect(view).to_contain_text("Upgraded.")
    expect(lab.run("print(w.count().result())")).to_have_text("101")
    confirm(view, "Restart")
    expect(view).to_contain_text("Restarted.")
    view.get_by_role("button", name="Stop").click()
    view.get_by_role("button", name="Cancel").click()
    expect(lab.run("print(w.count().result())")).to_have_text("100")
    confirm(view, "Stop")
    expect(view).to_contain_text("It was stopped")


def test_a_thousand_actors_are_reached_and_stopped_by_keyboard(lab):
    lab.run(WORKER + "pool = Worker.options(placement='kernel').pool(1000, name='light')")
    view = lab.show("%pulsing dash node")
    expect(view.get_by_role("button", name="950 more")).to_be_attached()
    press = lab.page.keyboard.press
    view.get_by_role("tab", name="Node").focus()
    press("ArrowRight")
    expect(view).to_contain_text("1,000 alive")
    assert view.get_by_role("row").count() < 50
    for key in ("Tab", "Tab", "End", "ArrowUp"):
        press(key)
        lab.page.evaluate("new Promise(requestAnimationFrame)")
    expect(row(view, "light-998")).to_be_in_viewport()
    view.get_by_role("button", name="Restart").focus()
    press("Tab")
    press("Enter")
    expect(view.get_by_role("button", name="Cancel")).to_be_focused()
    press("Tab")
    press("Enter")
    expect(view).to_contain_text("999 alive")
    expect(view.get_by_role("region", name="Actor light-998")).to_contain_text("was stopped")


def test_the_node_memory_and_audit_views_show_what_a_cell_did(lab):
    lab.run(f"""{WORKER}
import numpy as np
weights = pk.shm.share(np.ones((1000, 500), "float32")); pk.shm.publish("weights", weights)
boss = Worker.spawn(name="boss"); boss.hold(weights); boss.hire("intern").result()
pk.request("actors@1", "stop", {{"name": "nobody"}}).exception();""")
    view = lab.show("%pulsing dash node")
    expect(view.locator("[aria-current=step]")).to_have_text("Ready")
    branch = view.locator("details", has=lab.page.locator("summary", has_text="boss")).last
    expect(branch.locator("ul")).to_contain_text("intern")

    view.get_by_role("tab", name="Memory").click()
    expect(row(view, "float32[1000, 500]")).to_contain_text(re.compile("weights #1.*boss.*2 MB"))
    expect(view).to_contain_text(re.compile(r"[1-9]\d* MB passed without a copy"))
    view.get_by_role("tab", name="Audit").click()
    expect(row(view, "stop")).to_contain_text("NOT FOUND")
    expect(row(view, "list")).to_have_count(0)
    view.get_by_label("Reads too").check()
    expect(row(view, "node_info").first).to_be_visible()


@pytest.mark.skipif(not find_spec("ray"), reason="could not import 'ray'")
def test_an_actor_on_ray_shows_its_host(lab):
    lab.run(f"""{WORKER}
import ray
ray.init("local", num_cpus=1, object_store_memory=100 << 20,
         include_dashboard=False, _node_ip_address="127.0.0.1")
Worker.spawn(name="near"); await Worker.options(placement="ray").spawn(name="far");""")
    view = lab.show("%pulsing dash")
    expect(view.locator("tbody td:nth-child(2)")).to_have_text(["local", "127.0.0.1"])
    view.get_by_role("tab", name="Node").click()
    expect(view).to_contain_text("Worker · on 127.0.0.1")
    lab.run("ray.shutdown()")


def test_a_service_has_a_form_for_each_operation(lab):
    lab.run("""
        from typing import Literal
        @pk.remote
        class Echo:
            def echo(self, text: str, number: int, unit: Literal["m", "s"] = "m",
                     loud: bool = False, items: list[float] | None = None):
                "Give the arguments back."
                return [text, number + 1, unit, loud, items]
        pk.extensions.mount("demo.echo@1", Echo.spawn());
    """)
    view = lab.show("pk.service('demo.echo@1')")
    expect(view).to_contain_text("Give the arguments back.")
    form = view.get_by_role("form", name="echo")
    form.get_by_label("text").fill(MARKUP)
    form.get_by_label("number").fill("twelve")
    form.get_by_role("button", name="Call").click()
    expect(form.get_by_role("alert")).to_contain_text("number must be a number")
    form.get_by_label("number").fill("1.5")
    form.get_by_role("button", name="Call").click()
    expect(form.get_by_role("alert")).to_contain_text("Expected `int`")

    form.get_by_label("number").fill(str(2**60))
    form.get_by_label("unit").select_option('"s"')
    form.get_by_label("items").fill("[0.5]")
    form.get_by_label("number").press("Enter")
    reply = f'[ "{MARKUP}", {2**60 + 1}, "s", false, [ 0.5 ] ]'
    expect(form.get_by_role("region", name="Reply")).to_have_text(reply)


def test_widgets_compose_follow_the_theme_and_obey_their_traits(lab):
    views = lab.run(f"""{WORKER}
import ipywidgets
pool = Worker.pool(2, name="member"); Worker.spawn(name="outsider")
left = %pulsing dash services
right = %pulsing watch pool
ipywidgets.HBox([left, right])""").locator(".pk-widget")
    expect(row(views.first, "shm@1")).to_contain_text("healthy")
    expect(names(views.last)).to_have_text(["member-0", "member-1"])
    assert views.first.bounding_box()["y"] == views.last.bounding_box()["y"]
    alone = lab.show("left")
    lab.run("left.view = 'memory'")
    expect(alone).to_contain_text("Nothing is in shared memory")
    expect(alone).to_have_css("background-color", "rgb(255, 255, 255)")
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(alone).to_have_css("background-color", "rgb(33, 33, 33)")


def test_saved_views_come_alive_without_their_widgets(lab):
    lab.run(WORKER + "w = Worker.spawn(name='before')")
    arrows = lab.show("%%pulsing trace\nw.say('<b>').result();").locator(".pk-arrow title")
    expected = ["notebook → before: say('<b>')", re.compile("before → notebook: .*s")]
    expect(arrows).to_have_text(expected)
    view = lab.show("%pulsing dash")
    expect(row(view, "before")).to_be_visible()
    lab.restart_kernel()
    expect(view).to_contain_text("No actors are running")

    lab.reload()
    lab.run(WORKER + "Worker.spawn(name='after');")
    views = lab.page.locator(".pk-widget")
    views.last.scroll_into_view_if_needed()
    expect(row(views.last, "after")).to_be_visible()
    expect(views.first.locator(".pk-arrow title")).to_have_text(expected)


def test_in_notebook_7_stop_takes_effect_while_a_cell_is_busy(browser, server, tmp_path):
    page = Page(browser, server, "notebook")
    page.run(WORKER + "Worker.spawn(name='w');")
    view = page.show("%pulsing watch w")
    with hold_the_gil(page, Gate(tmp_path / "gate")):
        confirm(view, "Stop")
        expect(view).to_contain_text("It was stopped")
    page.finish()
    assert not page.errors


def test_without_the_server_extension_a_widget_works_through_its_busy_kernel(browser, tmp_path):
    server = Server(tmp_path, "--ServerApp.jpserver_extensions=pulsing_kernel.jupyter.server=False")
    try:
        page, gate = Page(browser, server), Gate(tmp_path / "gate")
        page.open_notebook()
        view = page.show("%pulsing dash")
        expect(view).to_contain_text("No actors are running")
        page.start(f"{WORKER}Worker.spawn(name='w'); open({gate.path!r}).read()")
        with gate.reached():
            row(view, "w").click()
            confirm(view, "Stop")
            expect(row(view, "w")).to_contain_text("was stopped")
        assert page.sockets and not page.last_sent, "it keeps trying the server, which refuses"
        page.restart_kernel()
        expect(view).to_contain_text("Run its cell again")
    finally:
        server.close()
