"""What every sandbox can reach: the system's programs and libraries, and Python."""

import glob
import os
import site
import sys
from functools import cache

PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
STARTUP = os.path.join(PACKAGE, "sandbox", "startup")

# A prefix is never granted whole: /usr/src/app, or a project that is its own venv, holds secrets.
_OF_A_PREFIX = "bin sbin lib lib32 lib64 libexec include share ssl etc/fonts pyvenv.cfg"
# Only what holds no secret: the settings of pip, npm, git and the shell may hold a token.
_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /nix/store /var/cache/fontconfig
    /etc/*-release /etc/*_version /etc/*-version /etc/issue
    /etc/ld.so.* /etc/alternatives /etc/localtime /etc/timezone /etc/locale.alias /etc/locale.conf
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/shells /etc/protocols /etc/services
    /etc/fonts /etc/terminfo /etc/inputrc /etc/magic /etc/papersize /etc/manpath.config /etc/groff
    /etc/mime.types /etc/apache*/mime.types /etc/httpd/mime.types /etc/httpd/conf/mime.types
    /usr/local/etc/mime.types /etc/matplotlibrc /etc/python3* /etc/perl /etc/java* /etc/ImageMagick*
    /etc/ssl/openssl.cnf /etc/ssl/certs /etc/pki/ca-trust /etc/pki/tls/certs /etc/ca-certificates
    /etc/pki/tls/openssl.cnf /etc/crypto-policies /etc/gnutls/config /dev/random /dev/urandom
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version /proc/vmstat
    /proc/filesystems /proc/sys/kernel/osrelease /proc/sys/vm/overcommit_memory
    /sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage
    /sys/fs/cgroup/cpu.max /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu/cpu.cfs_*
    /sys/fs/cgroup/memory/memory.limit_in_bytes
"""
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty")
OF_ITSELF = [f"/proc/self/{name}" for name in ("fd", "maps", "stat", "statm", "status", "task")]
FOR_NETWORK = [f"/etc/{name}" for name in ("hosts", "resolv.conf", "gai.conf", "host.conf")]


def prefixes() -> list[str]:
    return list(dict.fromkeys([sys.prefix, sys.base_prefix]))


def site_folders() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*site.getsitepackages(), *user]


@cache
def readable() -> list[str]:
    """For a fresh interpreter, whose path holds only its environment."""
    found = [path for pattern in _SYSTEM.split() for path in glob.glob(pattern)]
    for prefix in ("/usr", "/usr/local", *prefixes()):
        found += [os.path.join(prefix, part) for part in _OF_A_PREFIX.split()]
    found += [*site_folders(), PACKAGE]
    for folder in editable():
        found += map(os.path.dirname, glob.glob(f"{glob.escape(folder)}/*/__init__.py"))
    return sorted({os.path.realpath(path) for path in found if os.path.exists(path)})


@cache
def editable() -> list[str]:
    """Projects that a .pth file has put on the path. Only their packages may be read."""
    installed = tuple(f"{folder}/" for folder in (*prefixes(), *site_folders()))
    return [path for path in sys.path if path and not f"{path}/".startswith(installed)]


def for_gpu() -> tuple[list[str], list[str]]:
    """What drivers read, and the devices that they write."""
    devices = [*glob.glob("/dev/nvidia*"), *glob.glob("/dev/dri/render*"), "/dev/kfd", "/dev/dxg"]
    software = [*glob.glob("/usr/local/cuda*"), *glob.glob("/opt/rocm*"), "/usr/local/nvidia"]
    return [*software, "/sys", "/proc/driver", "/proc/devices", "/proc/sys/vm"], devices


def environment(home: str) -> dict[str, str]:
    """The variables that stand in for the user's."""
    programs = [os.path.dirname(sys.executable), "/usr/local/bin", "/usr/bin", "/bin"]
    variables = {
        "PATH": ":".join(dict.fromkeys(programs)),
        "HOME": home,
        "TMPDIR": home,
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PAGER": "cat",
        "MPLBACKEND": "agg",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",  # an edit within the second would find the stale bytecode
        "GIT_CONFIG_NOSYSTEM": "1",  # git stops if /etc/gitconfig cannot be read
    }
    if site.ENABLE_USER_SITE:
        variables["PYTHONUSERBASE"] = site.getuserbase()
    return variables
