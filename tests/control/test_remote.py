"""Remote callers, over CURVE on loopback."""

import psutil
import pytest
from helpers import refusal

import pulsing_kernel as pk

RUNTIME = pk.service("runtime@1")


@pk.remote
class Service:
    def who(self, principal: str = ""):
        return pk.extensions.context()


@pytest.fixture
def connect(fresh_node, tmp_path):
    """Connects with a new key, after giving it `access`."""
    door, opened = RUNTIME.access_listen().result(), []

    def connect(access, server_key=door["server_key"]):
        key_file = tmp_path / f"{len(opened)}.key"
        if access:
            RUNTIME.access_allow(key=pk.public_key(key_file), access=access).result()
        opened.append(pk.connect(door["address"], server_key, key_file=key_file))
        return opened[-1], pk.public_key(key_file)

    yield connect
    for system in opened:
        system.close()


def test_nothing_listens_on_tcp_until_asked(fresh_node):
    def ports():
        sockets = psutil.Process(RUNTIME.node_info().result()["pid"]).net_connections()
        return [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN]

    assert ports() == []
    RUNTIME.access_listen().result()
    assert ports() == ["127.0.0.1"]
    assert refusal(RUNTIME.access_listen()) == "CONFLICT"


def test_an_unknown_key_is_refused_and_audited(connect):
    with pytest.raises(pk.ServiceError, match=r"PERMISSION_DENIED.*does not list the key"):
        connect(None)
    last = RUNTIME.audit_list().result()["entries"][-1]
    assert (last["operation"], last["outcome"]) == ("connect", "PERMISSION_DENIED")


def test_a_wrong_server_key_is_named(connect, tmp_path):
    with pytest.raises(pk.ServiceError, match="server_key"):
        connect("Read", pk.public_key(tmp_path / "other.key"))


def test_a_listed_key_reads_and_needs_a_grant_for_more(connect):
    Service.spawn(name="target")
    remote, key = connect("Read")
    actors = remote.service("actors@1")
    assert [actor["name"] for actor in actors.list().result()["actors"]] == ["target"]
    assert remote.core.ping().result()["type"] == "Pong"
    assert refusal(actors.stop(name="target")) == "PERMISSION_DENIED"
    assert refusal(actors.stop(name="target", principal="local:1")) == "PERMISSION_DENIED"
    legacy = remote.core.ask({"type": "StopActor", "name": "target", "principal": "local:1"})
    assert "PERMISSION_DENIED" in legacy.result()["message"]

    RUNTIME.access_allow(key=key, access="Operate").result()
    assert refusal(actors.spawn(actor_type="Service")) == "PERMISSION_DENIED"
    assert actors.stop(name="target").result()["state"] == "stopped"
    RUNTIME.access_revoke(key=key).result()
    assert refusal(actors.list()) == "PERMISSION_DENIED"


def test_not_even_an_admin_reaches_what_is_local_only(connect):
    remote, key = connect("Admin")
    for operation in RUNTIME.services_get(id="shm@1").result()["operations"]:
        assert refusal(remote.request("shm@1", operation)) == "PERMISSION_DENIED"
    assert remote.core.ask({"type": "GetShmStats"}).result()["type"] == "Error"
    assert refusal(remote.request("runtime@1", "access/allow", {"key": key})) == "PERMISSION_DENIED"
    pk.extensions.mount("inner@1", Service.spawn())
    assert refusal(remote.request("inner@1", "who")) == "PERMISSION_DENIED"
    assert remote.request("actors@1", "spawn", {"actor_type": "Service"}).result()["pid"]


def test_the_principal_is_the_key_whatever_the_body_claims(connect):
    remote, key = connect("Read")
    pk.extensions.mount(
        "outer@1", Service.spawn(), operations={"who": {"access": "Read"}}, remote=True
    )
    context = remote.service("outer@1").who(principal="local:1").result()
    assert (context["principal"], context["origin"], context["access"]) == (key, "remote", "Read")


def test_a_lost_node_is_unavailable(connect):
    remote, _ = connect("Read")
    pk.shutdown()
    assert refusal(remote.request("runtime@1", "ping")) == "UNAVAILABLE"


def test_a_key_file_is_for_its_owner_only(tmp_path):
    file = tmp_path / "clés" / "my.key"
    key = pk.public_key(file)
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().strip() + b"\r\n")
    assert pk.public_key(file) == key
    file.write_text("not a key")
    with pytest.raises(ValueError, match="not a key file"):
        pk.public_key(file)
    file.chmod(0o644)
    with pytest.raises(PermissionError, match="chmod 600"):
        pk.public_key(file)


def test_one_notebook_connects_to_another(start_kernel):
    server, client = start_kernel(), start_kernel()
    server.run("door = %pulsing listen")
    connect = "node = %pulsing connect {} {}".format(*server.value("door.address, door.server_key"))
    assert "does not list the key" in client.attempt(connect).stderr
    server.run(f"%pulsing allow {client.run('%pulsing connect').text}")
    client.run(connect)
    assert client.value('node.service("runtime@1").node_info().result()["pid"]') == server.node_pid
