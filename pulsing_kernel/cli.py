"""The `pulsing-kernel` command."""

import argparse
import json
import os
import runpy
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from pulsing_kernel import extensions
from pulsing_kernel.client import discovery, remote_system, session
from pulsing_kernel.client.system import System, init, request
from pulsing_kernel.jupyter import doctor, reports
from pulsing_kernel.jupyter.tables import Json
from pulsing_kernel.protocol import __version__
from pulsing_kernel.protocol.errors import Code, ServiceError


def install(args: argparse.Namespace) -> None:
    """Register this environment's kernel for a Jupyter that is installed elsewhere."""
    from jupyter_client.kernelspec import KernelSpecManager

    spec = json.loads((Path(__file__).parent / "jupyter/kernel.json").read_text())
    spec["argv"][0] = sys.executable
    spec["display_name"] = args.display_name or spec["display_name"]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "kernel.json").write_text(json.dumps(spec, indent=2))
        place = KernelSpecManager().install_kernel_spec(
            folder, args.name, not args.prefix, prefix=args.prefix
        )
    _show(
        args, {"name": args.name, "folder": place}, f"Installed the kernel {args.name!r} in {place}"
    )


def node(args: argparse.Namespace) -> None:
    """Run a node without a notebook, until it is interrupted or drained."""
    session.frontend = _Terminal()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ended = threading.Event()
    try:
        init()
        session.node().on_end.append(ended.set)
        kept = [_load(Path(path), args) for path in args.script]  # with their actors' handles
        for grant in args.allow:
            key, _, access = grant.partition(":")
            request(
                "runtime@1", "access/allow", {"key": key, "access": access.capitalize() or "Read"}
            ).result()
        if args.listen:
            key_file = args.key_file and os.path.abspath(args.key_file)
            request(
                "runtime@1", "access/listen", {"address": args.listen, "key_file": key_file}
            ).result()
        info = request("runtime@1", "node_info").result()
        access = request("runtime@1", "access/list").result()
        text = f"Node {info['pid']} is Ready at {info['addr']}"
        _show(
            args,
            {**info, "remote": access},
            f"{text}\n{reports.access(access)!r}" if args.listen else text,
        )
        ended.wait()
        del kept
    except KeyboardInterrupt:
        return


class _Terminal(session.Frontend):
    def about(self) -> dict[str, Any]:
        return {"kind": "command", "label": "pulsing-kernel node"}


def _load(script: Path, args: argparse.Namespace) -> object:
    if script.is_dir():
        return extensions.serve(script, fetch=args.fetch, remote=bool(args.listen), progress=False)
    sys.path.insert(0, str(script.resolve().parent))
    return runpy.run_path(str(script), run_name="__main__")


def ps(args: argparse.Namespace) -> None:
    """List this user's nodes and their actors."""
    data, texts = [], []
    for system, info in _matching(args.node):
        actors = reports.actors(system)
        data.append({**info, "actors": actors})
        texts.append(f"{_title(info)}\n{actors!r}")
    _show(args, {"nodes": data}, "\n\n".join(texts) or "No node is running.")


def call(args: argparse.Namespace) -> None:
    """Send one request to a node's system/core, and print the reply."""
    try:
        body = json.loads(args.body)
    except (ValueError, RecursionError) as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the body is not JSON: {error}") from None
    reply = _chosen(args).request(args.service, args.operation, body, args.timeout).result()
    _show(args, reply, repr(Json(reply)) if isinstance(reply, dict) else json.dumps(reply))


def examine(args: argparse.Namespace) -> None:
    """Say what this machine supports."""
    table = doctor.examine()
    _show(args, {"checks": table}, repr(table))


def mcp(args: argparse.Namespace) -> None:
    """Serve Forge's sandboxed tools to an agent, over MCP on standard input and output."""
    from pulsing_kernel import Allow, Forge
    from pulsing_kernel.forge import require_mcp

    require_mcp()
    from pulsing_kernel.forge.mcp_server import serve

    allow = Allow(args.read, args.write, args.network, args.gpu, args.env)
    policy = {rule: word for word in ("allow", "prompt", "forbid") for rule in getattr(args, word)}
    with Forge(args.root, allow, args.workers, policy=policy, sandbox=args.sandbox) as forge:
        serve(forge)


def key(args: argparse.Namespace) -> None:
    """Print your public key, for another node's owner to allow."""
    public = remote_system.public_key(args.key_file)
    _show(args, {"key": public}, public)


def _title(info: dict[str, Any]) -> str:
    owner = info["owner"]
    gone = "" if owner["gone_secs"] is None else f", gone for {owner['gone_secs']:.0f} s"
    whose = f"{owner.get('kind')} {owner.get('label')!r} (pid {owner.get('pid')}{gone})"
    return f"Node {info['pid']}, {info['state']}, of {whose}"


def _matching(wanted: str | None) -> list[tuple[Any, dict[str, Any]]]:
    """The local nodes, or those that have `wanted` as a pid, id or address, or in their label."""
    found = discovery.nodes()
    if wanted is None:
        return found

    def names(info: dict[str, Any]) -> list[str]:
        return [
            str(v) for v in (info["pid"], info["node_id"], info["addr"], info["owner"].get("pid"))
        ]

    chosen = [entry for entry in found if wanted in names(entry[1])]
    chosen = chosen or [entry for entry in found if wanted in entry[1]["owner"].get("label", "")]
    if not chosen:
        raise ServiceError(Code.NOT_FOUND, f"no node matches {wanted!r}: see pulsing-kernel ps")
    return chosen


def _chosen(args: argparse.Namespace) -> System:
    if args.node and "://" in args.node:
        return remote_system.connect(args.node, args.server_key, key_file=args.key_file)
    found = _matching(args.node)
    if len(found) != 1:
        choices = "".join(f"\n  {_title(info)}" for _, info in found)
        message = f"choose a node with --node PID:{choices}" if found else "no node is running"
        raise ServiceError(Code.INVALID_ARGUMENT if found else Code.NOT_FOUND, message)
    system: System = found[0][0]
    return system


def _show(args: argparse.Namespace, data: object, text: str) -> None:
    print(json.dumps(data) if args.json else text, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pulsing-kernel", description="Actors for notebooks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: Any) -> Any:
        command = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        if function is not mcp:  # whose output is the protocol
            command.add_argument("--json", action="store_true", help="print one line of JSON")
        command.set_defaults(run=function, json=False)
        return command.add_argument

    which = "a pid, a part of the notebook's name, or an address"
    option = add("install", install)
    option("--prefix", help="install under this environment, not for the user")
    option("--name", default="pulsing")
    option("--display-name")
    option = add("node", node)
    option("script", nargs="*", help="files that define or spawn actors, and bundles to serve")
    option("--fetch", action="store_true", help="download the wheels that bundles have locked")
    option("--listen", metavar="ADDRESS", help="such as tcp://0.0.0.0:7700")
    option(
        "--allow",
        metavar="KEY[:ACCESS]",
        action="append",
        default=[],
        help="a public key to let in",
    )
    option("--key-file", help="the node's secret key")
    add("ps", ps)("--node", help=which)
    option = add("call", call)
    option("service")
    option("operation")
    option("body", nargs="?", default="null", help="JSON")
    option("--node", help=f"{which}; needed if several are running")
    option("--server-key", help="of a tcp:// node")
    option("--key-file", help="your secret key")
    option("--timeout", type=float, default=60, metavar="SECONDS")
    option = add("mcp", mcp)
    option("--root", help="the folder to work in; by default a new scratch folder")
    option("--workers", type=int, default=2, help="file and Bash calls that run at once")
    for name, what, text in (
        ("read", "PATH", "a further file or folder to read"),
        ("write", "PATH", "a further file or folder to change"),
        ("env", "NAME", "an environment variable to pass on"),
        ("allow", "RULE", "a tool, or Bash(PREFIX), that runs"),
        ("prompt", "RULE", "one that asks first, through forge.runtime@1"),
        ("forbid", "RULE", "one that never runs"),
    ):
        option(f"--{name}", metavar=what, help=text, action="append", default=[])
    option("--network", action="store_true", help="grant IP networking")
    option("--gpu", action="store_true", help="grant the GPUs")
    option("--no-sandbox", dest="sandbox", action="store_false", help="run the tools unconfined")
    add("doctor", examine)
    add("key", key)("--key-file")
    return parser


def main() -> int:
    args = _parser().parse_args()
    try:
        args.run(args)
    except (ServiceError, OSError, ValueError, ImportError) as error:
        code = getattr(error, "code", Code.INVALID_ARGUMENT)
        if args.json:
            print(
                json.dumps(
                    {"error": {"code": code, "message": getattr(error, "message", str(error))}}
                )
            )
        print(f"pulsing-kernel: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
