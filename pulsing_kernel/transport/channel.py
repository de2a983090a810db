"""Frames and file descriptors over a Unix socket. Neither sending nor reading ever blocks."""

import errno
import os
import select
import socket
import struct
import threading
import time
import weakref
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from pulsing_kernel.protocol.frames import HEADER
from pulsing_kernel.transport import interrupts

_CHUNK = 1 << 17
_MOST_FDS = 250  # Linux takes 253 in one message
_FD_SPACE = socket.CMSG_SPACE(4 * _MOST_FDS)
_READ_FLAGS = int(socket.MSG_CMSG_CLOEXEC)
_WRITE_FLAGS = int(socket.MSG_NOSIGNAL)
_RIGHTS = int(socket.SOL_SOCKET), int(socket.SCM_RIGHTS)
_HEADER_SIZE = HEADER.size
_pack, _unpack = HEADER.pack, HEADER.unpack_from
_open: weakref.WeakSet[Channel] = weakref.WeakSet()


class HasFileno(Protocol):
    def fileno(self) -> int: ...


# Kind, id, cell, body and descriptors. One that this process had no room for arrives as -1.
OnFrame = Callable[[int, int, int, bytes, Sequence[int]], None]
WhenWritable = Callable[[int, Callable[[], object]], None]


class Channel:
    """One end of a connection. Any thread may send; one at a time may `read`."""

    def __init__(
        self,
        sock: socket.socket,
        on_frame: OnFrame,
        on_end: Callable[[], None],
        when_writable: WhenWritable,
    ) -> None:
        sock.setblocking(False)
        self.fd = sock.fileno()
        self.backlog = 0  # bytes that the socket has not taken yet
        self.broken = False
        self._socket = sock
        self._on_frame = on_frame
        self._on_end = on_end
        self._when_writable = when_writable
        self.writing = threading.RLock()
        self._outbox: deque[tuple[bytearray, Sequence[HasFileno]]] = deque()
        self._flush_due = False
        self._partial = bytearray()
        self._missing = 0  # bytes until the partial frame is whole
        self._fds: list[int] = []
        _open.add(self)

    @interrupts.protected
    def send(
        self, kind: int, ident: int, cell: int, body: bytes, attached: Sequence[HasFileno] = ()
    ) -> bool:
        """Send a frame, or queue it while the socket is full. False if the other end is gone."""
        frame = _pack(len(body), kind, len(attached), cell, ident) + body
        with self.writing:
            if self.broken:
                return False
            if not self.backlog and len(attached) <= _MOST_FDS:
                try:
                    if attached:
                        sent = self._socket.sendmsg((frame,), _rights(attached), _WRITE_FLAGS)
                    else:
                        sent = self._socket.send(frame, _WRITE_FLAGS)
                    if sent == len(frame):
                        return True
                    frame, attached = frame[sent:], ()
                except OSError as error:
                    if error.errno not in (errno.EAGAIN, errno.ETOOMANYREFS):
                        self.broken = True
                        return False
            before = self.backlog
            self.backlog += len(frame)
            while len(attached) > _MOST_FDS:
                self._outbox.append((bytearray(frame[:1]), attached[:_MOST_FDS]))
                frame, attached = frame[1:], attached[_MOST_FDS:]
            if attached or not self._outbox or len(self._outbox[-1][0]) > _CHUNK:
                self._outbox.append((bytearray(frame), attached))
            else:
                self._outbox[-1][0].extend(frame)
            if attached or not before or before >> 11 != self.backlog >> 11:
                self.flush()
            return not self.broken

    @interrupts.protected
    def flush(self) -> None:
        """Write as much of the backlog as the socket takes, and arrange for the rest."""
        with self.writing:
            while self._outbox:
                data, attached = self._outbox[0]
                try:
                    sent = self._socket.sendmsg((data,), _rights(attached), _WRITE_FLAGS)
                except OSError as error:
                    if error.errno == errno.ETOOMANYREFS:  # until receivers take some of them
                        time.sleep(0.001)
                    elif error.errno != errno.EAGAIN:
                        self._abandon_output()
                    break
                self.backlog -= sent
                if sent == len(data):
                    self._outbox.popleft()
                else:
                    del data[:sent]
                    self._outbox[0] = data, ()
            if self._outbox and not self._flush_due:
                self._flush_due = True
                self._when_writable(self.fd, self._on_writable)

    def _on_writable(self) -> None:
        self._flush_due = False
        self.flush()

    def _abandon_output(self) -> None:
        self.broken, self.backlog = True, 0
        self._outbox.clear()

    def wait_flushed(self, timeout: float) -> None:
        """Block until the socket has taken the whole backlog, or `timeout` has passed."""
        deadline = time.monotonic() + timeout
        while self.backlog and time.monotonic() < deadline:
            poller = select.poll()
            poller.register(self.fd, select.POLLOUT)
            poller.poll(20)
            self.flush()

    def read(self) -> bool:
        """Hand over the frames in one read of the socket. False if there was nothing to read."""
        if self.backlog:
            self.flush()
        try:
            data, rights, _, _ = self._socket.recvmsg(_CHUNK, _FD_SPACE, _READ_FLAGS)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._on_end()
            return False
        if rights:
            self._fds.extend(memoryview(rights[0][2]).cast("i"))
        if self._partial:
            self._partial += data
            self._missing -= len(data)
            if self._missing > 0:
                return True
            data = bytes(self._partial)
            self._partial.clear()
        start, size = 0, len(data)
        while size - start >= _HEADER_SIZE:
            length, kind, count, cell, ident = _unpack(data, start)
            end = start + _HEADER_SIZE + length
            if end > size:
                self._missing = end - size
                break
            fds: Sequence[int] = ()
            if count:
                fds = self._fds[:count] + [-1] * (count - len(self._fds))
                del self._fds[:count]
            start = end
            self._on_frame(kind, ident, cell, data[end - length : end], fds)
        if start < size:
            self._partial += data[start:]
        return True

    def close(self) -> None:
        with self.writing:
            self._abandon_output()
            self._socket.close()
            close_all(self._fds)
            self._fds.clear()


def _rights(attached: Sequence[HasFileno]) -> list[tuple[int, int, array[int]]]:
    return [(*_RIGHTS, array("i", [each.fileno() for each in attached]))] if attached else []


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        if fd >= 0:
            os.close(fd)


def peer_of(sock: socket.socket) -> tuple[int, int]:
    """The process and user at the other end, as the operating system vouches for them."""
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _after_fork() -> None:
    # A child that kept these open would hide its parent's death, and could steal its replies.
    for channel in list(_open):
        channel.writing = threading.RLock()
        channel.close()


os.register_at_fork(after_in_child=_after_fork)
