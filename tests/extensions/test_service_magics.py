"""`%%pulsing service`, `history`, `diff` and `rollback`, in a real kernel."""

from generating import version
from helpers import eventually

import pulsing_kernel as pk


def test_a_cell_becomes_generations(kernel):
    first = kernel.run(f"%%pulsing service s@1\n{version(1)}")
    shown = [line.split()[1] for line in first.stdout.splitlines() if line.startswith("✓")]
    assert shown == ["validate", "stage", "check", "activate"]
    assert kernel.value("'which' in globals()") is False
    assert "unchanged" in kernel.run(f"%%pulsing service s@1\n{version(1)}").stdout

    kernel.run("def even(candidate): return candidate.which().result() % 2 == 0")
    bad = kernel.attempt(f"%%pulsing service s@1 checks=[even], timeout=9\n{version(3)}")
    assert "✗ check" in bad.stdout and "rejected at check: the check even failed" in bad.stderr
    assert not bad.traceback
    kernel.run(f"%%pulsing service s@1 checks=[even]\n{version(4, '# <script>')}")

    table = kernel.run("%pulsing history s@1").text
    assert table.index("active") < table.index("rejected") < table.index("retired")
    assert kernel.value("rows = %pulsing history s@1\n[row['number'] for row in rows]") == [3, 2, 1]
    changes = kernel.run("%pulsing diff s@1").result
    assert "-    return 1\n+    return 4" in changes["text/plain"]
    assert "&lt;script&gt;" in changes["text/html"]
    assert "+    return 3" in kernel.run("%pulsing diff s@1 1 2").text
    assert "generation 1: active" in kernel.run("%pulsing rollback s@1").text
    assert kernel.complete("%%pulsing service s") == ["%%pulsing service s@1"]

    for mistake, message in {
        "%pulsing history t@1": "Did you mean 's@1'?",
        "%pulsing diff s@1 x": "not the number",
        "%pulsing rollback s@1 9": "its latest is 3",
        "%%pulsing service s\npass": "namespace@major",
        "%%pulsing service s@1 check=[even]\npass": "Did you mean 'checks'?",
        "%%pulsing service s@1 --timeout 5\npass": "keyword arguments",
        "%%pulsing service s@1 checks=[odd]\npass": "'odd' is not defined",
    }.items():
        cell = kernel.attempt(mistake)
        assert message in cell.stderr and not cell.traceback


def test_rollbacks_are_reported_and_need_no_idle_kernel(kernel):
    for source in (version(1), version(2), version("os._exit(3)")):
        kernel.run(f"%%pulsing service s@1\n{source}")
    crash = kernel.start("pk.service('s@1').which().exception()")
    kernel.finish(crash, until=lambda cell: "Generation 2 serves" in cell.stderr)
    assert "generation 3 was rolled back: it exited with code 3" in kernel.cells[crash].stderr
    address = kernel.value("pk.service('runtime@1').node_info().result()['addr']")
    stuck = kernel.start("print('stuck', flush=True); sum(range(10**12))")
    kernel.finish(stuck, until=lambda cell: cell.messages)
    with pk.connect(address) as system:
        system.request("extensions@1", "rollback", {"id": "s@1"}).result()
        eventually(lambda: system.service("s@1").which().result() == 1)
    kernel.manager.shutdown_kernel(now=True)
