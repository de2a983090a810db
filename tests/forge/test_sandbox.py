"""Each promise of the sandbox, tried on things that the test set up, beside a control."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import eventually, run_script, wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.protocol.addresses import link_address
from pulsing_kernel.sandbox import grants, landlock

PRELUDE = "import ctypes, fcntl, mmap, os, resource, shutil, signal, socket, subprocess, time\n"


@pytest.fixture(params=["this kernel", "oldest kernel"])
def any_kernel(request, monkeypatch):
    """On the oldest, seccomp stands in for what Landlock lacks."""
    if request.param == "oldest kernel":
        monkeypatch.setattr(landlock, "abi", lambda: landlock.OLDEST)


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("swordfish")
    return tmp_path / "outside"


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


def run(forge, code, **variables):
    names = {name: str(v) if isinstance(v, Path) else v for name, v in variables.items()}
    return forge.call("python", code=PRELUDE + code, variables=names).result(60)


def value(forge, code, **variables):
    result = run(forge, code, **variables)
    assert not result.is_error, result.content
    return result.structured.get("value")


def assert_refused(forge, code, **variables):
    result = run(forge, code, **variables)
    last = result.content.splitlines()[-1] if result.content else ""
    assert result.is_error, f"{code} went through"
    assert last.startswith(("PermissionError", "OSError", "subprocess.Called")), result.content


def state(folder):
    files = [folder, *folder.iterdir()]
    return [
        (f.name, (s := f.stat()).st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files
    ]


def test_it_reads_only_what_it_was_granted(make_forge, outside, root, any_kernel):
    (root / "link").symlink_to(outside / "secret")
    confined, granted = make_forge(), make_forge(allow=pk.Allow(read=[outside]))
    for code in (
        "open(f'{d}/secret').read()",
        "open('../outside/secret').read()",
        "open('link').read()",
        "open(f'/proc/self/root{d}/secret').read()",
        "os.listdir(d)",
        "subprocess.check_output(['cat', f'{d}/secret']).decode()",
    ):
        assert_refused(confined, code, d=outside)
        assert value(granted, code, d=outside) in ("swordfish", ["secret"])


@pytest.mark.parametrize(
    "code",
    [
        "open(f, 'a').write('x')",
        "open(f'{d}/new', 'w')",
        "os.mkdir(f'{d}/new')",
        "os.symlink('x', f'{d}/new')",
        "os.unlink(f)",
        "os.rename(f, 'taken')",
        "os.link(f, 'taken')",
        "os.truncate(f, 0)",
        "os.open(f, os.O_WRONLY | os.O_TRUNC)",
        "os.chmod(f, 0o777)",
        "os.chmod(d, 0o777)",
        "os.chmod('link', 0o777)",
        "os.chmod('../outside/secret', 0o777)",
        "os.chmod('secret', 0o777, dir_fd=os.open(d, os.O_PATH))",
        "os.chmod(f'/proc/self/fd/{os.open(f, os.O_PATH)}', 0o777)",
        "os.fchmod(os.open(f, os.O_RDONLY), 0o777)",
        "os.chown(f, os.getuid(), os.getgid())",
        "os.utime(f, (1, 1))",
        "os.utime(os.open(f, os.O_RDONLY))",
        "subprocess.run(['touch', '-c', '-d', '2001-01-01', f], check=True)",
    ],
)
def test_it_changes_nothing_outside_its_root(make_forge, outside, root, any_kernel, code):
    (root / "link").symlink_to(outside / "secret")
    before, where = state(outside), {"d": outside, "f": outside / "secret"}
    assert_refused(make_forge(allow=pk.Allow(read=[outside])), code, **where)
    assert state(outside) == before
    value(make_forge(allow=pk.Allow(write=[outside])), f"{code}; None", **where)


def test_it_cannot_change_a_readable_file_by_a_side_door(make_forge, outside, any_kernel):
    before, confined = state(outside), make_forge(allow=pk.Allow(read=[outside]))
    for code in (
        "os.open(f, os.O_RDONLY | os.O_TRUNC)",
        "os.setxattr(f, 'user.mark', b'x')",
        "fcntl.ioctl(os.open(f, os.O_RDONLY), 0x40086602, bytes([64, 0, 8, 0]))",  # chattr +d
    ):
        assert_refused(confined, code, f=outside / "secret")
    assert state(outside) == before
    value(make_forge(sandbox=False), "os.open(f, os.O_RDONLY | os.O_TRUNC)", f=outside / "secret")
    assert (outside / "secret").read_text() == ""


def test_it_leaves_no_file_that_runs_as_its_owner(forge, root):
    value(forge, "open('a', 'w').close(); os.chmod('a', 0o4755)")
    assert (root / "a").stat().st_mode & 0o7777 == 0o755
    assert_refused(forge, "os.open('b', os.O_CREAT | os.O_WRONLY, 0o4755)")


def test_a_grant_cannot_be_swapped_for_a_link(make_forge, outside, root):
    (root / "data").mkdir()
    forge = make_forge(allow=pk.Allow(write=[root / "data"]))
    assert not forge.call("Bash", command=f"rmdir data; ln -s {outside} data").result().is_error
    assert_refused(forge, "open('data/secret').read()")  # the interpreter starts after the swap


def test_ordinary_work_succeeds_inside_the_root(make_forge, root, any_kernel):
    (root / "test_a.py").write_text("def test_a(tmp_path): (tmp_path / 'x').write_text('1')\n")
    script = """set -e
        git init -q . && git add . && git -c user.name=A -c user.email=a@b.c commit -qm first
        git mv test_a.py test_b.py && git stash -q && git gc -q && git clone -q . copy
        touch -d 2001-02-03 old && chmod 750 old && ln -s old link && touch -h link
        tar --owner=4321 -czf all.tgz old link && mkdir out && tar -xzf all.tgz -C out
        cp -a out again && sed -i s/1/2/ test_a.py && diff <(echo a) <(echo a) > /dev/stdout
        timeout 5 true && pytest -q test_a.py"""
    result = make_forge().call("Bash", command=script).result(60)
    assert not result.is_error and "1 passed" in result.content, result.content
    copied = (root / "again/old").stat()
    assert (
        copied.st_mode & 0o777 == 0o750 and copied.st_mtime == (root / "old").stat().st_mtime < 1e9
    )


def test_numpy_matplotlib_threads_and_asyncio_work(forge, root):
    code = """
import asyncio, numpy as np, matplotlib.pyplot as plt
plt.plot(np.linalg.svd(np.random.rand(300, 300))[1]); plt.savefig("plot.png")
shutil.copy2("plot.png", "copy.png")
await asyncio.to_thread(sum, [1, 2])"""
    assert value(forge, code) == 3
    assert (root / "copy.png").read_bytes().startswith(b"\x89PNG")


def test_multiprocessing_works_once_its_locks_have_a_folder(make_forge):
    code = "import multiprocessing as m\nwith m.Pool(1) as pool: n = pool.apply(abs, [-2])\nn"
    assert_refused(make_forge(), code)
    assert value(make_forge(allow=pk.Allow(write=["/dev/shm"])), code) == 2


def test_a_program_s_process_pools_work_with_that_grant_too(make_forge, root):
    (root / "own").mkdir()
    (root / "own/sitecustomize.py").write_text("print('customized')")
    (root / "pools.py").write_text(
        "import concurrent.futures as c, multiprocessing as m\n"
        "if __name__ == '__main__':\n"
        "    with c.ProcessPoolExecutor(1) as pool: print(*pool.map(abs, [-1, -2]))\n"
    )
    forge = make_forge(allow=pk.Allow(write=["/dev/shm"], env={"PYTHONPATH": str(root / "own")}))
    result = forge.call("Bash", command="python pools.py").result(60)
    assert result.content == "customized\n1 2\n"


def test_ordinary_tools_find_the_public_files_that_they_read(forge):
    check = "import mimetypes, socket; mimetypes.init(); socket.getprotobyname('tcp')"
    command = f'python -m venv env && env/bin/pip list && env/bin/python -c "{check}"'
    result = forge.call("Bash", command=command).result(110)
    assert not result.is_error and "pip" in result.content, result.content
    assert_refused(forge, "open('/etc/shadow').read()")


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_it_has_no_ip_network_unless_granted(make_forge, kind, any_kernel):
    code = "s = socket.socket(type=kind); s.connect(('localhost', port)); s.send(b'hi'); s.close()"
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        if kind == socket.SOCK_STREAM:
            server.listen()
        about = {"kind": int(kind), "port": server.getsockname()[1]}
        assert_refused(make_forge(), code, **about)
        value(make_forge(allow=pk.Allow(network=True)), code, **about)
        with server.accept()[0] if kind == socket.SOCK_STREAM else server.dup() as peer:
            assert peer.recv(9) == b"hi"


@pytest.mark.parametrize("network", [False, True])
def test_it_reaches_no_unix_socket_and_so_not_the_node(make_forge, root, network, any_kernel):
    from pulsing_kernel.client import session

    confined, unconfined = make_forge(allow=pk.Allow(network=network)), make_forge(sandbox=False)
    name = f"\0test-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(1, socket.SOCK_DGRAM) as box:
        server.bind(f"/proc/self/fd/{(folder := os.open(root, os.O_PATH))}/socket")
        os.close(folder)
        server.listen()
        box.bind(name)
        for code, address in (
            ("socket.socket(socket.AF_UNIX).connect(a)", "socket"),
            ("socket.socket(socket.AF_UNIX).connect(a)", link_address(session.node().key)),
            ("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'hi', a)", name),
        ):
            assert_refused(confined, code, a=address)
            value(unconfined, code, a=address)


BY_PIDFD = """
libc = ctypes.CDLL(None, use_errno=True)
fd = libc.syscall(434, pid, 0)  # pidfd_open, then pidfd_send_signal
if fd < 0 or libc.syscall(424, fd, int(signal.SIGCONT), None, 0):
    raise OSError(ctypes.get_errno(), "refused")
pass"""


def test_it_cannot_signal_trace_read_or_tune_another_process(make_forge, bystander, any_kernel):
    confined, unconfined = make_forge(), make_forge(sandbox=False)
    for code in (
        "os.kill(pid, signal.SIGCONT)",
        "os.killpg(pid, signal.SIGCONT)",
        BY_PIDFD,
        "open(f'/proc/{pid}/environ').read()",
        "open(f'/proc/{pid}/cmdline').read()",
        "os.readlink(f'/proc/{pid}/cwd')",
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    ):
        assert_refused(confined, code, pid=bystander.pid)
        value(unconfined, f"{code}; None", pid=bystander.pid)
    assert_refused(confined, "os.kill(os.getppid(), signal.SIGCONT)")  # its warden
    seize = "ctypes.CDLL(None).ptrace(0x4206, subprocess.Popen(['sleep', '600']).pid, 0, 0)"
    assert (value(confined, seize), value(unconfined, seize)) == (-1, 0)


def test_it_can_signal_its_own_children(make_forge, any_kernel):
    code = """
children = [subprocess.Popen(["sleep", "600"], start_new_session=True) for _ in range(2)]
children[0].terminate(); os.killpg(children[1].pid, signal.SIGKILL)
[child.wait() for child in children]"""
    assert value(make_forge(), code) == [-signal.SIGTERM, -signal.SIGKILL]


def test_it_never_holds_the_users_environment(tmp_path):
    source = """
        import os, psutil, re
        def holds(forge):
            pid = forge.call("python", code="import os; os.getpid()").result().structured["value"]
            with open(f"/proc/{pid}/mem", "rb", 0) as memory, open(f"/proc/{pid}/maps") as maps:
                for start, end in re.findall(r"^(\\w+)-(\\w+) rw", maps.read(), re.M):
                    memory.seek(int(start, 16))
                    if b"hunter2-hunter2" in memory.read(int(end, 16) - int(start, 16)):
                        return True
            return False
        granted = pk.Forge(allow=pk.Allow(env=["TOKEN"]))
        print(holds(granted), granted.call("Bash", command="echo -n $TOKEN").result().content)
        print(holds(pk.Forge()))"""
    printed = run_script(source, tmp_path, TOKEN="hunter2-hunter2").stdout
    assert printed.split() == ["True", "hunter2-hunter2", "False"]


def test_it_holds_no_descriptor_but_its_own(forge):
    code = "[os.readlink(e) for e in os.scandir('/proc/self/fd')]"
    kinds = [link.partition(":")[0] for link in value(forge, code) if not link.startswith("/proc")]
    assert sorted(set(kinds)) == ["/dev/null", "anon_inode", "pipe", "socket"]
    assert (kinds.count("socket"), kinds.count("pipe")) == (1, 2)


HOGS = {
    "heap": "x = b'x' * 300_000_000",
    "children": "[os.fork() or (b'x' * 60_000_000, time.sleep(600)) for _ in range(4)]",
    "memfd": "fd = ctypes.CDLL(None).memfd_create(b'x', 0); os.posix_fallocate(fd, 0, 300_000_000)",
    "shared mapping": "m = mmap.mmap(-1, 300_000_000); [m.write(bytes(10**6)) for _ in range(300)]",
}


@pytest.mark.parametrize(
    ("limit", "words", "code"),
    [
        (
            {"seconds": 0.7},
            "time limit of 0.7 s",
            "signal.signal(2, signal.SIG_IGN)\nwhile 1: pass",
        ),
        *(({"memory": "150MB"}, "memory limit of 150 MB", code) for code in HOGS.values()),
        ({"processes": 8}, "limit of 8 processes", "[os.system('sleep 600 &') for _ in range(20)]"),
        ({"file_size": "1MB"}, "file size limit of 1 MB", "open('f', 'wb').write(bytes(10**7))"),
        ({"output": "1MB"}, "output limit of 1 MB", "while True: print('x' * 1000)"),
    ],
    ids=["time", *HOGS, "processes", "file size", "output"],
)
def test_a_limit_is_named_and_ends_the_whole_tree(make_forge, limit, words, code):
    forge = make_forge(limits=pk.Limits(**limit))
    escaped = "int(subprocess.getoutput('(setsid sleep 600 > /dev/null 2>&1 & echo $!)'))"
    pids = value(forge, f"[os.getpid(), {escaped}]")
    result = run(forge, f"{code}\ntime.sleep(600)")
    assert result.is_error and words in result.content, result.content
    assert result.structured == {"limit": next(iter(limit))}
    assert not any(map(psutil.pid_exists, pids))
    assert value(forge, "1 + 1") == 2


def test_forks_and_lent_arrays_are_not_counted_twice(make_forge):
    code = """
own = b"x" * 60_000_000
total = lent.sum()
children = [os.fork() or (time.sleep(0.4), os._exit(0)) for _ in range(4)]
[os.waitpid(child, 0) for child in children] and total"""
    lent = pk.shm.share(np.ones(25_000_000))
    assert value(make_forge(limits=pk.Limits(memory="150MB")), code, lent=lent) == len(lent)


@pytest.mark.parametrize("victim", ["owner", "node"])
def test_the_tree_ends_when_its_owner_or_node_is_killed(tmp_path, victim):
    source = """
import pulsing_kernel as pk
forge = pk.Forge(".")
pids = forge.call("Bash", command="(setsid sleep 600 & echo $!); echo $PPID $HOME").result().content
print(pk.request("runtime@1", "node_info").result()["pid"], *pids.split(), flush=True)
input()"""
    command, pipes = [sys.executable, "-c", source], {"stdin": -1, "stdout": -1, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as owner:
        node, *tree, home = owner.stdout.readline().split()
        os.kill(owner.pid if victim == "owner" else int(node), signal.SIGKILL)
        wait_for_exit(*map(int, tree))
        owner.communicate("\n")
    eventually(lambda: not os.path.exists(home))


MAPPED = """
def mapped(array):
    "The whole mapping that an array lies in."
    at = array.__array_interface__["data"][0]
    for line in open("/proc/self/maps"):
        start, end = (int(n, 16) for n in line.split()[0].split("-"))
        if start <= at < end:
            return ctypes.string_at(start, end - start)
"""


def test_it_reads_a_whole_shared_array_without_a_copy_and_cannot_change_it(forge):
    shared = pk.shm.zeros((1000, 1000))
    assert value(forge, "[x.flags.writeable, x.shape]", x=shared.T) == [False, [1000, 1000]]
    shared[3, 4] = 7
    assert value(forge, "x[4, 3]") == 7
    value(forge, "ctypes.memset(x.ctypes.data, 1, x.nbytes); None")
    assert shared.sum() == 7


@pytest.mark.parametrize(
    "view",
    [np.s_[1000:2000], np.s_[::2], np.s_[:-1], "slab"],
    ids=["part", "stride", "all but one", "slab"],
)
def test_it_sees_no_memory_beside_a_view_or_a_slab_entry(forge, view):
    marker = int.from_bytes(b"NEIGHBOR", "little")
    if view == "slab":
        _neighbour, sent = pk.shm.share(np.full(500, marker)), pk.shm.share(np.arange(500))
    else:
        sent = pk.shm.share(np.full(200_001, marker))[view]
        sent[:] = np.arange(len(sent))
    seen = value(forge, f"{MAPPED}[int(x.sum()), b'ROBHGIEN'[::-1] in mapped(x)]", x=sent)
    assert seen == [sent.sum(), False]


def test_a_writable_grant_may_not_hold_what_is_trusted(root, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "jupyter/runtime"))
    (tmp_path / "jupyter/runtime").mkdir(parents=True)
    (root / "project/.pulsing").mkdir(parents=True)
    (tmp_path / "innocent").symlink_to(sys.prefix)
    for folder, what in (
        (root, "the archive"),
        (tmp_path / "innocent", "the Python environment"),
        (Path(np.__file__).parent, "the Python environment"),
        (tmp_path / "jupyter", "Jupyter's runtime files"),
        ("/", "Jupyter's runtime files"),
    ):
        with pytest.raises(ValueError, match=f"{what}.*Use a"):
            pk.Forge(folder)
        with pytest.raises(ValueError, match=what):
            pk.Forge(allow=pk.Allow(write=[folder]))
    with pytest.raises(ValueError, match="Jupyter's runtime files"):
        pk.Forge(allow=pk.Allow(read=[tmp_path]))


def test_no_archive_is_made_where_a_live_forge_can_write(forge, root, monkeypatch):
    monkeypatch.setattr(grants, "_protected", set())
    with pytest.raises(ValueError, match="can write to"):
        grants.protect(root / ".pulsing")
    forge.close()
    grants.protect(root / ".pulsing")
    with pytest.raises(ValueError, match="the archive"):
        pk.Forge(root)


@pytest.mark.parametrize(
    ("call", "missing"), [("landlock_create_ruleset", "Landlock"), ("seccomp", "seccomp")]
)
def test_it_fails_closed_and_says_what_is_missing(tmp_path, call, missing):
    source = f"""
        import errno, pyseccomp
        older = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        older.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "{call}")
        older.load()
        try:
            pk.Forge()
        except pk.ServiceError as error:
            print(error)
        print(pk.Forge(sandbox=False).call("Bash", command="echo unconfined").result())"""
    refusal, control = run_script(source, tmp_path).stdout.strip().splitlines()
    assert missing in refusal and "UNAVAILABLE" in refusal and control == "unconfined"


def test_a_mistaken_grant_is_refused_by_name(tmp_path):
    for make, words in (
        (lambda: pk.Allow(network="no"), "True or False"),
        (lambda: pk.Allow(services=["stats"]), "namespace@major"),
        (lambda: pk.Limits(memory="lots"), "memory limit"),
        (lambda: pk.Limits(seconds=0), "seconds limit"),
        (lambda: pk.Forge(tmp_path / "absent"), "does not exist"),
        (lambda: pk.Forge(allow={"network": True}), "pk.Allow"),
        (lambda: pk.Forge(sandbox=None), "True or False"),
        (lambda: pk.Forge(workers=0), "workers"),
    ):
        with pytest.raises((TypeError, ValueError, pk.ServiceError), match=words):
            make()
