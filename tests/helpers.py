"""Real kernels and scripts, and ways to wait for what they do."""

import ast
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty

import psutil
from jupyter_client import KernelManager

from pulsing_kernel.transport.linux import open_pidfd

PATIENCE = 30
RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.urandom(16).hex(),  # or Ray would save one in the home folder
}


def eventually(condition, timeout=PATIENCE):
    """The first true value of `condition`, for state that announces no change."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def wait_for_exit(*pids):
    for pid in pids:
        try:
            pidfd = open_pidfd(pid)
        except ProcessLookupError:
            continue
        ended = select.select([pidfd], [], [], PATIENCE)[0]
        os.close(pidfd)
        assert ended, f"process {pid} is still running"


def refusal(call):
    """The code with which the control plane refused a request."""
    error = call.exception(PATIENCE)
    assert hasattr(error, "code"), f"not refused: {error or call.result()!r}"
    return error.code


def family(pid):
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def file_behind(array):
    with open("/proc/self/maps") as maps:
        for span, *_, file in (line.split(maxsplit=5) for line in maps):
            low, high = (int(end, 16) for end in span.split("-"))
            if low <= array.ctypes.data < high:
                return file


class Gate:
    """A FIFO: an actor blocks in `wait` until the test calls `open`."""

    def __init__(self, path):
        self.path = str(path)
        os.mkfifo(path)

    def wait(self):
        with open(self.path) as fifo:
            fifo.read()

    def reached(self):
        """Block until someone is waiting. They go on when the returned file is closed."""
        return open(self.path, "w")

    def open(self):
        self.reached().close()


def run_script(source, folder, prefix=(), timeout=100, **env):
    """Run a script with no __main__ guard, and return the finished process."""
    script = folder / "script.py"
    watchdog = f"import faulthandler; faulthandler.dump_traceback_later({timeout}, exit=True)\n"
    script.write_text(f"{watchdog}import pulsing_kernel as pk\n{textwrap.dedent(source)}")
    command = [*prefix, sys.executable, script]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@dataclass
class Cell:
    stdout: str = ""
    stderr: str = ""
    result: dict = field(default_factory=dict)  # the MIME bundle of its value
    displays: list = field(default_factory=list)
    error: str | None = None  # the exception's name
    traceback: str = ""
    messages: int = 0

    @property
    def text(self):
        return self.result.get("text/plain")


class Kernel:
    def __init__(self, name, folder, env, **settings):
        self.manager = KernelManager(kernel_name=name, **settings)
        self.manager.start_kernel(cwd=str(folder), env=os.environ | env)
        self.cells = {}
        self._stacks = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._prepare()

    def _prepare(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        if self.manager.kernel_name != "pulsing":
            self.run("%load_ext pulsing_kernel")
        self.run(f"""
            import faulthandler, pulsing_kernel as pk
            faulthandler.enable(_stacks := open({self._stacks.name!r}, "w"))
            faulthandler.register({signal.SIGUSR1:d}, _stacks)
        """)

    @property
    def pid(self):
        return self.manager.provisioner.pid

    @property
    def node_pid(self):
        return self.value('pk.request("runtime@1", "node_info").result()["pid"]')

    def subshell(self):
        """The id of a new subshell."""
        self.client.control_channel.send(self.client.session.msg("create_subshell_request", {}))
        return self.client.get_control_msg(timeout=PATIENCE)["content"]["subshell_id"]

    def start(self, code, subshell=None):
        """Send a cell without waiting for it."""
        content = {"code": textwrap.dedent(code).strip("\n"), "silent": False}
        content |= {"stop_on_error": False, "allow_stdin": True}
        request = self.client.session.msg("execute_request", content)
        request["header"] |= {"subshell_id": subshell} if subshell else {}
        self.client.shell_channel.send(request)
        ident = request["header"]["msg_id"]
        self.cells[ident] = Cell()
        return ident

    def finish(self, ident, until=None):
        """Collect output until the cell is over, or until `until(cell)` is true."""
        while not (until and until(self.cells[ident])):
            message = self._next_message()
            parent = message["parent_header"].get("msg_id")
            kind, content = message["msg_type"], message["content"]
            cell = self.cells.setdefault(parent, Cell())
            cell.messages += 1
            if kind == "stream":
                setattr(cell, content["name"], getattr(cell, content["name"]) + content["text"])
            elif kind == "execute_result":
                cell.result = content["data"]
            elif kind == "display_data":
                cell.displays.append(content["data"])
            elif kind == "update_display_data":
                cell.displays[-1] = content["data"]
            elif kind == "error":
                cell.error = content["ename"]
                cell.traceback = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(content["traceback"]))
            elif content.get("execution_state") == "idle" and parent == ident and not until:
                break
        return self.cells[ident]

    def _next_message(self):
        with suppress(Empty):
            return self.client.get_iopub_msg(timeout=PATIENCE)
        os.kill(self.pid, signal.SIGUSR1)
        with suppress(Empty):
            return self.client.get_iopub_msg(timeout=PATIENCE / 3)
        code, cell = self.manager.provisioner.process.poll(), [*self.cells.values()][-1]
        state = "hangs" if code is None else f"has ended with code {code}"
        raise AssertionError(f"the kernel {state}:\n{cell.stderr}\n{self._stacks.read()}")

    def attempt(self, code):
        return self.finish(self.start(code))

    def run(self, code):
        """Run a cell that must succeed."""
        cell = self.attempt(code)
        assert cell.error is None, cell.traceback
        assert "UsageError" not in cell.stderr, cell.stderr
        return cell

    def value(self, code):
        """The value of a cell's last expression, which must be a literal."""
        return ast.literal_eval(self.run(code).text or "None")

    def complete(self, code):
        """Each way that Tab would complete `code`."""
        reply = self.client.complete(code, reply=True, timeout=PATIENCE)["content"]
        return [code[: reply["cursor_start"]] + match for match in reply["matches"]]

    def restart(self, now=False):
        self.manager.restart_kernel(now=now)
        self.client.stop_channels()  # its unread messages would pass for the new kernel's
        self._prepare()

    def close(self):
        self._stacks.close()
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel()
