"""The one way that the node starts, waits for and kills a process."""

import asyncio
import marshal
import os
import signal
import socket
from contextlib import suppress

from pulsing_kernel.node.template import Recipe, Template
from pulsing_kernel.sandbox import family

_MOST_TEMPLATES = 4
_FORK_SECONDS = 20  # a template may have to import NumPy from a cold disk first


class Process:
    def __init__(self, pid: int, link: socket.socket) -> None:
        self.pid = pid
        self.link = link
        self.exited: asyncio.Future[int] = asyncio.Future()  # a negative code is a signal

    def signal(self, number: int) -> None:
        if not self.exited.done():
            os.kill(self.pid, number)

    def kill(self) -> None:
        """End the process and all that it started."""
        if not self.exited.done():
            for pid in family.tree(self.pid):
                _kill(pid)


class Processes:
    def __init__(self, first: Template) -> None:
        self._templates = {first.key: first}  # least recently used first
        self._running: dict[int, Process] = {}
        self._strays: dict[int, int] = {}  # exit codes that came while a fork was under way
        self.turn = asyncio.Lock()  # held around `start`: a burst must not exhaust descriptors
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    async def start(self, recipe: Recipe, stdout: int, stderr: int) -> Process:
        """Fork a worker. It waits for its first request on `link`. Raises OSError."""
        for last_try in (False, True):
            template = self._template_for(recipe)
            near, far = socket.socketpair()
            try:
                with far:
                    pid = await self._fork(template, recipe, [far.fileno(), stdout, stderr])
            except (OSError, EOFError) as error:  # the template was killed or frozen
                near.close()
                self._drop(template)
                if last_try:
                    raise OSError(f"the template process failed ({error!r})") from None
                continue
            if pid < 0:
                near.close()
                raise OSError(-pid, os.strerror(-pid))
            break
        process = self._running[pid] = Process(pid, near)
        if pid in self._strays:
            self._running.pop(pid).exited.set_result(self._strays[pid])
        return process

    async def _fork(self, template: Template, recipe: Recipe, fds: list[int]) -> int:
        self._strays.clear()
        socket.send_fds(template.socket, [marshal.dumps(recipe.preload)], fds)
        async with asyncio.timeout(_FORK_SECONDS):
            return int(
                marshal.loads(await asyncio.get_running_loop().sock_recv(template.socket, 64))
            )

    def _template_for(self, recipe: Recipe) -> Template:
        key = recipe.key()
        template = self._templates.pop(key, None) or Template(recipe)
        self._templates[key] = template
        if len(self._templates) > _MOST_TEMPLATES:
            self._drop(next(iter(self._templates.values())))
        return template

    def _drop(self, template: Template) -> None:
        del self._templates[template.key]
        if template.pid in family.children(os.getpid()):
            _kill(template.pid)
        template.socket.close()  # which ends its spare

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            # Peek first: until it is reaped, its pid cannot become another group's.
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                pid = ended.si_pid
                if process := self._running.pop(pid, None):
                    _kill(-pid)
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                if process:
                    process.exited.set_result(code)
                elif self.turn.locked():
                    self._strays[pid] = code

    def kill_everything(self) -> None:
        """End every descendant, including those that left their parent's group."""
        while pids := family.children(os.getpid()):
            for pid in pids:
                _kill(pid)
            for pid in pids:
                os.waitpid(pid, 0)


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)
