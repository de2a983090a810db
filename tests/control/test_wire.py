"""A client written from docs/wire-protocol.md, with only pyzmq and json."""

import json
import os
import subprocess
import sys
import uuid

import psutil
import pytest
import zmq
from zmq.utils import z85


def frames(namespace, operation, body=None):
    header = {
        "protocol": "pulsing.system",
        "protocol_version": "1.0",
        "request_id": str(uuid.uuid4()),
        "target": {"namespace": namespace, "major": 1},
        "operation": operation,
        "content_type": "application/json",
    }
    return [json.dumps(header).encode(), json.dumps(body or {}).encode()]


def exchange(socket, message):
    socket.send_multipart(message)
    return [json.loads(frame) for frame in socket.recv_multipart()]


@pytest.fixture(scope="module")
def info():
    command = [sys.executable, "-m", "pulsing_kernel.cli", "node", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())
        process.terminate()


@pytest.fixture
def connect(info):
    context, sockets = zmq.Context(), []

    def connect(kind=zmq.DEALER, address=info["addr"], **options):
        sockets.append(socket := context.socket(kind))
        for name, value in {"rcvtimeo": 30_000, **options}.items():
            setattr(socket, name, value)
        socket.connect(address)
        return socket

    yield connect
    context.destroy(linger=0)


@pytest.mark.parametrize("kind", [zmq.DEALER, zmq.REQ])
def test_envelopes_and_legacy_messages(info, connect, kind):
    socket, ping = connect(kind), frames("runtime", "ping")
    header, body = exchange(socket, ping)
    assert (header["request_id"], header["error"]) == (json.loads(ping[0])["request_id"], None)
    assert body["node_id"] == info["node_id"]
    header, body = exchange(socket, frames("actors", "get", {"name": "nobody"}))
    assert (header["error"]["code"], body) == ("NOT_FOUND", None)
    assert exchange(socket, [b'{"type": "Ping"}'])[0]["type"] == "Pong"
    registry = exchange(socket, [b"system/python_actor_service", b'{"type": "ListRegistry"}'])
    assert registry == [{"type": "Registry", "classes": []}]


def test_curve(connect):
    owner, (public, secret) = connect(), zmq.curve_keypair()
    exchange(owner, frames("runtime", "access/allow", {"key": z85.decode(public).hex()}))
    door = exchange(owner, frames("runtime", "access/listen"))[1]
    server = z85.encode(bytes.fromhex(door["server_key"]))
    keys = {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server}
    remote = connect(address=door["address"], **keys)
    assert exchange(remote, frames("actors", "list"))[1] == {"actors": []}
    assert exchange(remote, frames("shm", "stats"))[0]["error"]["code"] == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ([b""], "INVALID_ARGUMENT"),
        ([b"\x80\x04N."], "INVALID_ARGUMENT"),
        ([b"{}"] * 50, "INVALID_ARGUMENT"),
        ([b"[" * 60_000], "RESOURCE_EXHAUSTED"),
        ([b" " * 10**6], "RESOURCE_EXHAUSTED"),
        ([frames("runtime", "ping")[0], bytes(20 << 20)], "RESOURCE_EXHAUSTED"),
        ([frames("actors", "spawn")[0], b'{"args": ' + b"[" * (4 << 20)], "RESOURCE_EXHAUSTED"),
    ],
    ids=range(7),
)
def test_a_malformed_message_gets_its_code(connect, message, code):
    socket = connect()
    assert exchange(socket, message)[0]["error"]["code"] == code
    assert exchange(socket, frames("runtime", "ping"))[0]["error"] is None


def test_a_flood_that_reads_no_replies_leaves_others_served_in_bounded_memory(info, connect):
    node = psutil.Process(info["pid"])
    before = node.memory_info().rss
    flooder, other = connect(rcvhwm=1), connect()
    message = frames("runtime", "services/get", {"id": "runtime@1"})
    for _ in range(15):
        for _ in range(1000):
            flooder.send_multipart(message)
        assert exchange(other, frames("runtime", "ping"))[0]["error"] is None
    assert node.memory_info().rss - before < 100e6


@pytest.mark.skipif(os.getuid() != 0, reason="needs privileges: only root can act as another user")
def test_another_user_is_not_let_in(info):
    script = """if True:
        import os, sys, zmq
        from zmq.utils.monitor import recv_monitor_message
        socket = zmq.Context().socket(zmq.DEALER)
        events = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        os.setuid(int(sys.argv[2]))
        socket.connect(sys.argv[1])
        os._exit(recv_monitor_message(events)["event"] == zmq.EVENT_DISCONNECTED)
    """
    command = [sys.executable, "-c", script, info["addr"]]
    assert [subprocess.run([*command, uid], timeout=30).returncode for uid in ("0", "54321")] == [
        0,
        1,
    ]
