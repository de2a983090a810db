"""The server extension's WebSocket, as a client other than the page meets it."""

import json
from contextlib import closing

import pytest
import websocket
from browsing import Server
from helpers import PATIENCE

READER = """
from jupyter_server.auth import Authorizer

class Reader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return action == "read"
"""


def connect(server, kernel="", token=None, **options):
    url = f"{server.url.replace('http', 'ws')}pulsing?kernel={kernel}"
    url += f"&token={server.token if token is None else token}"
    options |= {"timeout": PATIENCE, "http_no_proxy": ["127.0.0.1"]}
    return closing(websocket.create_connection(url, **options))


def ask(socket, *query, **more):
    socket.send(json.dumps({"id": 1, "ask": query, **more}))
    return json.loads(socket.recv())


@pytest.fixture(scope="module")
def kernel_id(server):
    kernel = server.api("POST", "kernels", {"name": "pulsing"})["id"]
    with connect(server, kernel) as socket:
        socket.send(json.dumps({"watch": {'["runtime@1", "ready"]': 0}}))
        while "body" not in json.loads(socket.recv()):
            pass
    return kernel


@pytest.mark.parametrize("token", ["", "wrong"])
def test_it_refuses_a_caller_without_the_token(server, token):
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        connect(server, token=token)


def test_it_refuses_a_logged_in_page_of_another_origin(server):
    cookie = server.cookie()
    with connect(server, token="", cookie=cookie) as socket:
        assert ask(socket, "jupyter", "orphans")["body"] == []
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        connect(server, token="", cookie=cookie, origin="http://127.0.0.1:1")


def test_it_refuses_a_user_who_may_not_run_code(tmp_path, monkeypatch):
    (tmp_path / "reader.py").write_text(READER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with closing(Server(tmp_path, "--ServerApp.authorizer_class=reader.Reader")) as server:
        assert server.api("GET", "kernels") == []
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            connect(server)


def test_refusals_are_passed_on_and_leave_the_line_open(server, kernel_id):
    with connect(server, kernel_id) as socket:
        assert ask(socket, "actors@1", "get", {"name": "x"})["error"]["code"] == "NOT_FOUND"
        assert ask(socket, "no id", "ping")["error"]["code"] == "INVALID_ARGUMENT"
        assert (
            ask(socket, "runtime@1", "ping", "{", text=True)["error"]["code"] == "INVALID_ARGUMENT"
        )
        node = ask(socket, "runtime@1", "ping")["body"]["node_id"]
        assert ask(socket, "jupyter", "end", node)["error"]["code"] == "CONFLICT"
        assert ask(socket, "runtime@1", "ready")["body"]["ready"]


@pytest.mark.parametrize("kernel", ["unknown", "../x", "%00", ".*", ""])
def test_no_other_id_reaches_a_kernels_node(server, kernel_id, kernel):
    with connect(server, kernel) as socket:
        assert ask(socket, "runtime@1", "ping")["error"]["code"] == "NO_NODE"


@pytest.mark.parametrize(
    "message",
    [
        "not json",
        '{"ask": 3}',
        '{"watch": {"not a query": 0}}',
        json.dumps({"watch": {f'["a@{n}", "b"]': 0 for n in range(65)}}),
        '{"ask": ["a@1", "b", ' + "[" * 100_000,
    ],
    ids=["text", "ask", "watch", "many watches", "deep"],
)
def test_a_malformed_message_closes_the_line(server, message):
    with connect(server) as socket:
        socket.send(message)
        opcode, data = socket.recv_data()
        socket.shutdown()
    assert (opcode, int.from_bytes(data[:2])) == (websocket.ABNF.OPCODE_CLOSE, 1003)
