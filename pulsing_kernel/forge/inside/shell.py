"""The Bash tool."""

import codecs
import os
import select
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from typing import IO, Annotated

from msgspec import Meta

from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.forge.result import ToolResult
from pulsing_kernel.sandbox.spec import file_size_limit
from pulsing_kernel.worker_protocol import sdk

DEFAULT_TIMEOUT_MS = 120_000
_CHUNK = 1 << 16
_POLL_MS = 20  # for a shell that has ended while something in its background holds the pipe


class Shell:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def Bash(
        self,
        command: str,
        workdir: str = ".",
        timeout_ms: Annotated[int, Meta(gt=0)] = DEFAULT_TIMEOUT_MS,
    ) -> ToolResult:
        """Run a command in a new bash, with no input. Only files last from one call to the next.

        Args:
            command: The command line. Use $TMPDIR, not /tmp, for temporary files.
            workdir: The folder to run it in, by default the root.
            timeout_ms: After this long, it ends with all that it started.
        """
        process = subprocess.Popen(
            ["bash", "-c", command],
            cwd=self._workspace.folder(workdir),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
            bufsize=0,
        )
        try:
            _relay(process)
            code = process.wait()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
        return exit_result(code)


def exit_result(code: int, largest_file: int | None = None) -> ToolResult:
    code = 128 - code if code < 0 else code  # a signal, as a shell gives it
    note = f"Exit code {code}" if code else ""
    if code == 128 + signal.SIGXFSZ:
        note += f": it wrote a file over {file_size_limit(largest_file)}"
    return ToolResult(note, code != 0, {"exit_code": code})


def _relay(process: subprocess.Popen[bytes]) -> None:
    pipe = process.stdout
    assert pipe is not None
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    while True:
        ended = process.poll() is not None
        if poller.poll(0 if ended else _POLL_MS):
            data = pipe.read(_CHUNK)  # all that a pipe holds
            sdk.output(decode(data, not data))
            if not data:
                return pipe.close()
        if ended:
            return _leave(pipe, poller)


def _leave(pipe: IO[bytes], poller: select.poll) -> None:
    """A background job would die of its next write if nobody read it."""

    def discard() -> None:
        with pipe, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(pipe, nowhere)

    if any(event == select.POLLHUP for _, event in poller.poll(0)):
        pipe.close()
    else:
        threading.Thread(target=discard, daemon=True).start()
