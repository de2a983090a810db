"""A worker that speaks the protocol without the SDK, and sends whatever a test tells it to."""

import fcntl
import json
import mmap
import os
import socket
import struct
import sys

host = socket.socket(fileno=3)


def receive():
    head, fds, _, _ = socket.recv_fds(host, 4, 8)
    if not head:
        sys.exit()
    return json.loads(host.recv(int.from_bytes(head), socket.MSG_WAITALL)), fds


def frame(message):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return len(data).to_bytes(4) + data


def send(message, fds=()):
    socket.send_fds(host, [frame(message)], fds) if fds else host.sendall(frame(message))


hello, _ = receive()
setup = hello.pop("setup") or {}
send(hello | {"type": "ready"} | setup)
scope = {module.__name__: module for module in (fcntl, mmap, os, struct)} | globals()
while (received := receive())[0]["type"] != "shutdown":
    call, fds = received
    if call["type"] == "call":
        scope |= {"id": call["id"], "fds": fds, "result": {"type": "result", "id": call["id"]}}
        exec(call["operation"], scope)
