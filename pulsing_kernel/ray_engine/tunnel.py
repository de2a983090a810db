"""One end of the way between a Ray actor and the process that spawned it.

Frames travel in numbered lanes. One holds the spawner's own calls. Each other lane stands for a
Unix socket: the actor's link to the node, and those to and from other actors.
"""

import itertools
import marshal
import os
import socket
import stat
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pulsing_kernel.protocol.errors import Code, Unsendable
from pulsing_kernel.protocol.frames import FAILURE, REQUEST
from pulsing_kernel.ray_engine import arrays
from pulsing_kernel.shm import counters, linux, pool, slabs
from pulsing_kernel.shm.region import COUNTERS, FROZEN, POOLED, READONLY, SHARED, Region
from pulsing_kernel.transport import parcel, reactor, threads
from pulsing_kernel.transport.channel import Channel, HasFileno, close_all
from pulsing_kernel.transport.link import socket_pair

DIRECT, LINK, COUNTS = range(3)  # lanes
CLOSE = 0  # the kind of a lane's last frame
MOST_EXCHANGES = 3  # Ray calls in flight to one actor

Frame = tuple[int, int, int, int, bytes, Sequence[Any]]  # lane, kind, id, cell, body, attachments


def encode(number: int, frames: list[Frame]) -> Any:
    """Ray passes bytes as they are, but pickles anything else."""
    batch = number, frames
    return batch if any(frame[5] for frame in frames) else marshal.dumps(batch)


def decode(batch: Any) -> tuple[int, list[Frame]]:
    return marshal.loads(batch) if type(batch) is bytes else batch  # type: ignore[no-any-return]


class _Lane(NamedTuple):
    channel: Channel
    source: reactor.Source


class Tunnel:
    stores = False  # only the spawner puts arrays in the store: they would end with the actor

    def __init__(self, first_lane: int) -> None:
        self.table: counters.Table | None = None  # mirrors the counters of the far end
        self._lanes: dict[int, _Lane] = {}
        self._numbers = itertools.count(first_lane, 2)  # the far end has the others

    def post(
        self, lane: int, kind: int, ident: int, cell: int, body: bytes, attached: Sequence[Any] = ()
    ) -> bool:
        """Send a frame to the far end. False if the tunnel has closed."""
        raise NotImplementedError

    def on_direct(self, kind: int, ident: int, cell: int, body: bytes, pieces: Any) -> None:
        raise NotImplementedError

    def on_link_end(self) -> None:
        """Either end has closed the actor's link."""

    def open_lane(self, number: int, sock: socket.socket) -> None:
        on_frame, on_end = partial(self._pass_on, number), partial(self._on_lane_end, number)
        channel = Channel(sock, on_frame, on_end, reactor.current().when_writable)
        self._lanes[number] = lane = _Lane(channel, reactor.Source(channel.fd, channel.read))
        lane.source.release()

    def apply(self, frames: list[Frame]) -> None:
        """Hand over what came from the far end."""
        for number, kind, ident, cell, body, attached in frames:
            if number == DIRECT:
                self.on_direct(kind, ident, cell, body, attached)
            elif number == COUNTS:
                if self.table is not None:
                    self.table.first_slots[:] = body
            elif kind == CLOSE:
                self.close_lane(number)
            else:
                local = [self._materialise(*each) for each in attached]
                if lane := self._lanes.get(number):
                    lane.channel.send(kind, ident, cell, body, local)

    def close_lane(self, number: int) -> None:
        def flush_and_close(lane: _Lane) -> None:
            lane.channel.wait_flushed(5)
            with lane.source.reading:
                lane.source.close()
                lane.channel.close()
            if number == LINK:
                self.on_link_end()

        if lane := self._lanes.pop(number, None):
            threads.workers.submit(partial(flush_and_close, lane))

    def close_lanes(self) -> None:
        for number in list(self._lanes):
            self.close_lane(number)

    def _on_lane_end(self, number: int) -> None:
        if lane := self._lanes.get(number):
            lane.source.close()
            self.post(number, CLOSE, 0, 0, b"")
            self.close_lane(number)

    def _pass_on(
        self, number: int, kind: int, ident: int, cell: int, body: bytes, fds: Sequence[int]
    ) -> None:
        left = list(fds)
        try:
            attached = [self._portable(left.pop(0)) for _ in fds]
        except (Unsendable, OSError, MemoryError) as error:
            close_all(left)
            self._refuse(number, kind, ident, cell, error)
        else:
            self.post(number, kind, ident, cell, body, attached)

    def _refuse(self, number: int, kind: int, ident: int, cell: int, error: Exception) -> None:
        refusal = marshal.dumps((Code.INVALID_ARGUMENT.value, str(error), None))
        if number != LINK:  # whoever opens the parcel gets the error, and passes it to the caller
            self.post(number, kind, ident, cell, parcel.pack(_Raises(error))[0])
        elif kind != REQUEST:
            self.post(number, FAILURE, ident, 0, refusal)
        elif lane := self._lanes.get(number):
            lane.channel.send(FAILURE, ident, 0, refusal)

    def _portable(self, fd: int) -> tuple[str, Any]:
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            # Later, so that the frame which announces the lane goes ahead of the lane's own.
            number, sock = next(self._numbers), socket.socket(fileno=fd)
            reactor.current().soon(partial(self.open_lane, number, sock))
            return "lane", number
        region = Region.adopt(fd)
        if region.kind == SHARED:
            raise Unsendable(arrays.WRITABLE)
        if region.kind == COUNTERS:
            return COUNTERS, None
        if region.kind == POOLED:
            return FROZEN, arrays.as_piece(pool.Loan.take(region))
        if self.stores and region.kind == READONLY and region.size != slabs.SLAB_SIZE:
            return READONLY, arrays.stored(region, 0, region.size)
        size = min(linux.written_size(region.fd) + 1, region.size)  # a slab is mostly empty
        return region.kind, arrays.as_piece(region.view(0, size))

    def _materialise(self, kind: str, value: Any) -> HasFileno:
        if kind == "lane":
            near, far = socket_pair()
            self.open_lane(value, near)
            return far
        if kind == COUNTERS:
            self.table = counters.Table()
            return self.table.region
        data = arrays.read(value)
        region = Region.create(kind, len(data))
        region.write(0, data)
        return region


class _Raises:
    """Unpickling it raises the error."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _raise, (self._error.with_traceback(None),)


def _raise(error: Exception) -> None:
    raise error
