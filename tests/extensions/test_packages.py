"""Dependencies and bundles, with wheels that the tests build."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from generating import needing, rejection, version, wheel
from helpers import family, wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.extensions import LockError, deploy, export, lock, serve

COMMAND = [sys.executable, "-m", "pulsing_kernel.cli"]


@pytest.fixture
def wheels(tmp_path):
    folder = tmp_path / "my wheels"
    wheel(folder, "gadget", "1.0")
    wheel(folder, "gadget", "2.0", ["widget"], "import widget")
    wheel(folder, "widget", "0.3")
    wheel(folder, "unwanted", "1.0")
    return folder


def environments(tmp_path):
    return list((tmp_path / "cache/pulsing/environments").iterdir())


def test_two_services_run_two_versions_of_one_package(name, wheels):
    other = name.replace("test.", "other.")
    for service, source in ((name, needing("gadget==1.0")), (other, needing("Gadget>=2"))):
        pinned = lock(service, source, find_links=wheels)
        deploy(service, source)
    assert [pk.service(s).release().result() for s in (name, other)] == ["1.0", "2.0"]
    assert [(p.name, p.version, len(p.hashes)) for p in pinned.packages] == [
        ("gadget", "2.0", 1),
        ("widget", "0.3", 1),
    ]
    assert pinned.runtime == "cpython-{}.{}".format(*sys.version_info)
    assert "gadget" not in sys.modules


def test_a_candidate_cannot_add_a_package(name, wheels):
    assert "pk.extensions.lock(" in rejection(name, needing("gadget")).cause
    lock(name, ["gadget<2"], find_links=wheels)
    deploy(name, needing("gadget"))
    for extra in ("unwanted", "gadget>=2", "gadget[all]"):
        assert f"{extra} has not been allowed" in rejection(name, needing("gadget", extra)).cause
    assert "gives an address" in rejection(name, needing(f"gadget @ file://{wheels.parent}")).cause
    assert "not a requirement" in rejection(name, needing("--index-url=x")).cause
    assert "No module named 'psutil'" in rejection(name, needing("gadget") + "import psutil").cause


def test_its_own_copy_of_a_package_wins_over_ours(name, wheels):
    wheel(wheels, "msgspec", "0.0.1")
    lock(name, ["gadget==1.0", "msgspec"], find_links=wheels)
    deploy(name, needing("msgspec").replace("import gadget", "import msgspec as gadget"))
    assert pk.service(name).release().result() == "0.0.1"


def test_pins_stay_until_an_upgrade_and_a_rollback_has_its_own(name, wheels):
    first = lock(name, ["gadget"], find_links=wheels)
    deploy(name, needing("gadget"))
    wheel(wheels, "gadget", "3.0")
    assert lock(name, ["gadget"], find_links=wheels / "not needed") == first
    assert lock(name, ["gadget", "unwanted"], find_links=wheels).packages[0].version == "2.0"
    lock(name, ["gadget"], find_links=wheels, upgrade=True)
    assert deploy(name, needing("gadget")).number == 2
    assert pk.service(name).release().result() == "3.0"
    pk.extensions.rollback(name)
    assert pk.service(name).release().result() == "2.0"


def test_a_failed_lock_leaves_the_old_one(name, wheels, archive):
    lock(name, ["gadget==1.0"], find_links=wheels)
    before = (archive / f"locks/{name}.json").read_bytes()
    with pytest.raises(LockError, match="gadget==9"):
        lock(name, ["gadget==9"], find_links=wheels)
    assert (archive / f"locks/{name}.json").read_bytes() == before


def test_equal_pins_share_one_environment_even_when_built_at_once(name, wheels, tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: lock(f"n{n}.{name}", ["gadget"], find_links=wheels), range(3)))
    assert len(environments(tmp_path)) == 1


def test_a_lock_in_the_folder_fetches_nothing_by_itself(name, wheels, tmp_path, monkeypatch):
    lock(name, ["gadget"], find_links=wheels)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert "have not been fetched" in rejection(name, needing("gadget")).cause


def test_a_wheel_that_has_changed_since_the_lock_is_not_installed(name, wheels, tmp_path):
    lock(name, ["gadget==1.0"], find_links=wheels)
    deploy(name, needing("gadget"))
    bundle = export(name, tmp_path / "bundle")
    environments(tmp_path)[0].rename(tmp_path / "lost")
    wheel(tmp_path / "other", "gadget", "1.0", code="changed = True")
    with pytest.raises(LockError, match=r"(?i)hash mismatch"):
        serve(bundle, fetch=True, find_links=tmp_path / "other")
    assert environments(tmp_path) == []


def test_a_bundle_is_served_by_a_node_with_no_notebook(name, wheels, tmp_path, monkeypatch):
    source = needing("gadget") + "class Settings:\n    unit: str\n"
    source += "def unit() -> str:\n    return settings.unit + release()\n"
    lock(name, source, find_links=wheels)
    deploy(name, source, settings={"unit": "é"})
    bundle = export(name, tmp_path / "mon paquet é")
    assert export(name, bundle) == bundle
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "server"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(config := tmp_path / "uv.toml"))
    config.write_text(f"no-index = true\nfind-links = [{str(wheels)!r}]")
    node = [*COMMAND, "node", bundle, "--json"]
    refused = subprocess.run(node, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 1 and "--fetch" in refused.stderr
    with subprocess.Popen([*node, "--fetch"], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            with pk.connect(json.loads(process.stdout.readline())["addr"]) as server:
                assert server.service(name).unit().result() == "é2.0"
            processes = family(process.pid)
        finally:
            process.terminate()
    wait_for_exit(*processes)


def test_a_bundle_for_another_machine_is_refused_here(name, wheels, tmp_path):
    lock(name, ["gadget"], find_links=wheels)
    deploy(name, needing("gadget"))
    theirs = lock(name, ["gadget"], find_links=wheels, platform="riscv64-unknown-linux")
    with pytest.raises(ValueError, match=r"locked for cpython-3\.\d+ on riscv64"):
        serve(export(name, tmp_path / "bundle", lock=theirs), fetch=True)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("service.py", (b"return", b"return 2 *"), "service.py differs"),
        ("service.py", (b"\n", b"\r\n"), "CRLF"),
        ("manifest.json", (b"test.", b"best."), "manifest.json differs"),
        ("lock.json", (b"1.0", b"2.0"), "lock.json differs"),
        ("SHA256SUMS", (b"lock.json", b"other"), "no digest for lock.json"),
    ],
)
def test_a_bundle_is_refused_if_a_digest_differs(name, wheels, tmp_path, file, change, cause):
    lock(name, ["gadget==1.0"], find_links=wheels)
    deploy(name, needing("gadget"))
    bundle = export(name, tmp_path / "bundle")
    (bundle / file).write_bytes((bundle / file).read_bytes().replace(*change))
    with pytest.raises(ValueError, match=cause):
        serve(bundle)
    with pytest.raises(FileExistsError):
        export(name, bundle)


@pytest.mark.parametrize("entry", ["../outside.py", "link.py"])
def test_a_bundle_s_entry_stays_inside_its_folder(name, tmp_path, entry):
    deploy(name, version(1))
    bundle = export(name, tmp_path / "bundle")
    (tmp_path / "outside.py").write_text(version(2))
    (bundle / "link.py").symlink_to(tmp_path / "outside.py")
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace("service.py", entry))
    sums = subprocess.check_output(["sha256sum", "manifest.json", entry], cwd=bundle)
    (bundle / "SHA256SUMS").write_bytes(sums)
    with pytest.raises(ValueError, match="outside the bundle"):
        serve(bundle)
