"""The `pulsing-kernel` command."""

import json
import subprocess
import sys

import pytest
from helpers import family, wait_for_exit

COMMAND = [sys.executable, "-m", "pulsing_kernel.cli"]


def run(*args, status=0):
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout) if "--json" in args else done.stdout + done.stderr


def test_it_inspects_a_notebook_whose_kernel_holds_the_gil(kernel):
    kernel.run("@pk.remote\nclass Model: pass\nawait Model.spawn(name='model')")
    stuck = kernel.start("print('stuck', flush=True); __import__('re').match('(a*)*b', 'a' * 99)")
    kernel.finish(stuck, until=lambda cell: cell.messages)
    which = "--node", kernel.pid
    assert "model" in run("ps", *which)
    (node,) = run("ps", *which, "--json")["nodes"]
    assert (node["owner"]["kind"], node["actors"][0]["name"]) == ("kernel", "model")
    stopped = run("call", "actors@1", "stop", '{"name": "model"}', *which, "--json")
    assert stopped["state"] == "stopped"
    refused = run("call", "actors@1", "lsit", *which, "--json", status=1)["error"]
    assert (refused["code"], "Did you mean 'list'" in refused["message"]) == ("NOT_FOUND", True)
    kernel.manager.shutdown_kernel(now=True)


def test_a_node_runs_a_script_and_serves_a_listed_key(tmp_path):
    script = tmp_path / "mon script é.py"
    source = "import pulsing_kernel as pk\n@pk.remote\nclass Adder:\n"
    source += "    def add(self, a: int, b: int): return a + b  # é\n"
    source += "pk.extensions.mount('adder@1', Adder.spawn(), remote=True)\n"
    script.write_text(source, "utf-8-sig", newline="\r\n")
    key = run("key", "--json")["key"]
    options = "--listen", "tcp://127.0.0.1:*", "--allow", f"{key}:operate", "--json"
    with subprocess.Popen([*COMMAND, "node", script, *options], stdout=subprocess.PIPE) as process:
        try:
            door = json.loads(process.stdout.readline())["remote"]
            remote = "--node", door["address"], "--server-key", door["server_key"]
            assert run("call", "adder@1", "add", '{"a": 1, "b": 2}', *remote) == "3\n"
            processes = family(process.pid)
        finally:
            process.terminate()
    assert process.returncode == 0
    wait_for_exit(*processes)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("ps", "--node", "no such notebook"), "no node matches"),
        (("call", "runtime@1", "ping", "{"), "not JSON"),
        (("node", "missing.py"), "No such file"),
        (("node", "--allow", "abc"), "INVALID_ARGUMENT"),
    ],
)
def test_a_mistake_is_named(args, message):
    assert message in run(*args, status=1)


def test_doctor_examines_the_machine():
    checks = {row["check"]: row["status"] for row in run("doctor", "--json")["checks"]}
    assert checks["node"] == checks["shared memory"] == checks["kernel"] == "ok"


def test_install_registers_this_interpreter_for_another_jupyter(
    tmp_path, start_kernel, monkeypatch
):
    run("install", "--prefix", tmp_path, "--name", "elsewhere")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share/jupyter"))
    kernel = start_kernel("elsewhere", PATH="/usr/bin:/bin")
    assert kernel.value("__import__('sys').executable") == sys.executable
