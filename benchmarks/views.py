"""What the live views cost and how quick they are, in JupyterLab and Chromium.

python -m benchmarks.views [change] [cpu] [latency] [scroll]
"""

import ast
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.tables import goal, row, table

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/views")]
from browsing import WORKER, Page, Server, launch

MANY = 1000
TIMING = """
import random, statistics, time
def call_seconds(actor, budget):
    times, end = [], time.perf_counter() + budget
    while (start := time.perf_counter()) < end:
        actor.count().result()
        times.append(time.perf_counter() - start)
    return statistics.median(times), statistics.mean(times)

def announce(times):
    "Each actor is named after the moment of its spawn."
    for _ in range(times):
        time.sleep(random.uniform(0.3, 0.6))
        Worker.spawn(name=f"at-{time.time() * 1000:.0f}")
"""
NOTE_DELAYS = """view => {
    window.delays = new Map();
    new MutationObserver(() => requestAnimationFrame(() => {
        for (const [name, at] of view.textContent.matchAll(/at-(\\d{13})/g))
            if (!delays.has(name)) delays.set(name, Date.now() - at);
    })).observe(view, {childList: true, subtree: true});
}"""
SCROLL = """async table => {
    const gaps = [];
    let last = await new Promise(requestAnimationFrame);
    while (table.scrollTop + table.clientHeight < table.scrollHeight - 1) {
        table.scrollTop += 84;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def dashboard(page, actors, road="server"):
    """A dashboard of a new notebook's node."""
    page.close_notebooks()
    page.open_notebook()
    page.run(f"{WORKER}{TIMING}pool = await Worker.pool({actors})")
    if road == "kernel":  # as in a front end without the extension
        page.page.evaluate("window.road = pulsingServerWire; delete window.pulsingServerWire")
    view = page.show("%pulsing dash")
    view.get_by_text(f"{actors:,} alive").wait_for()
    page.page.evaluate("void (window.pulsingServerWire ??= window.road)")
    return view


def change(page):
    for actors, road in ((10, "server"), (MANY, "server"), (10, "kernel")):
        view = dashboard(page, actors, road)
        view.get_by_role("searchbox").fill("at-")
        view.evaluate(NOTE_DELAYS)
        page.run("announce(12)")
        page.page.wait_for_function("delays.size === 12")
        delays = page.page.evaluate("[...delays.values()]")
        figure = f"{statistics.median(delays):.0f} ms median, {max(delays)} ms at most"
        yield (
            f"Spawn to screen, {actors:,} actors, through the {road}",
            figure,
            goal("500 ms", max(delays) < 500),
        )


def cpu(page):
    for actors, road in ((10, "server"), (10, "kernel"), (MANY, "server"), (MANY, "kernel")):
        view = dashboard(page, actors, road)
        pids = _value(page, "os.getpid(), pk.service('runtime@1').node_info().result()['pid']")
        processes = [psutil.Process(pid) for pid in (*pids, page.server.process.pid)]
        view.scroll_into_view_if_needed()
        for seconds in (2, 5):  # the first lets the page settle
            for process in processes:
                process.cpu_percent()
            page.page.wait_for_timeout(1000 * seconds)
        shares = [process.cpu_percent() for process in processes]
        figure = "kernel {:.1f}%, node {:.1f}%, server {:.1f}%".format(*shares)
        yield (
            f"CPU, {actors:,} actors, through the {road}",
            figure,
            goal("kernel 2%", shares[0] < 2),
        )


def latency(page):
    for road in ("server", "kernel"):
        view = dashboard(page, 10, road)
        ratios = []
        for _ in range(7):
            hidden, shown = (_call_seconds(page, view, visible) for visible in (False, True))
            ratios.append([a / b for a, b in zip(shown, hidden, strict=True)])
        median, mean = (statistics.median(column) - 1 for column in zip(*ratios, strict=True))
        figure = f"{median:+.1%} median call, {mean:+.1%} mean"
        verdict = goal("median +5%", median < 0.05)
        yield f"Call latency, shown against hidden, through the {road}", figure, verdict


def _call_seconds(page, view, visible):
    view.evaluate("(view, on) => { view.style.display = on ? '' : 'none' }", visible)
    page.page.wait_for_timeout(250)
    return _value(page, "call_seconds(pool[0], 1.0)")


def _value(page, expression):
    """Not as a cell, whose drawing would compete for the cores."""
    script = """async code => (await panel().sessionContext.session.kernel.requestExecute(
        {code: "", silent: true, user_expressions: {it: code}}).done).content.user_expressions.it"""
    return ast.literal_eval(page.page.evaluate(script, expression)["data"]["text/plain"])


def scroll(page):
    view = dashboard(page, MANY)
    page.page.wait_for_timeout(2000)  # lets the page settle
    gaps = view.locator(".pk-table").evaluate(SCROLL)
    slow = statistics.quantiles(gaps, n=20)[-1]
    figure = f"{1000 / statistics.mean(gaps):.0f} frames a second, 95% within {slow:.0f} ms"
    yield f"Scrolling through {MANY:,} live actors", figure, goal("95% within a frame", slow < 20)


PARTS = {part.__name__: part for part in (change, cpu, latency, scroll)}


def main(names):
    table("Work", "Measured", "Target")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Server(Path(folder))) as server,
        sync_playwright() as playwright,
    ):
        page = Page(launch(playwright), server)
        for name in names:
            for line in PARTS[name](page):
                row(*line)


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
