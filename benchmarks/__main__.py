"""`python -m benchmarks` prints the speed table, and with `--all` every other table too.

The peers come with the `bench` extra. Each table also has a module of its own.
"""

import argparse
import subprocess
import sys

from jupyter_client.manager import run_kernel

OTHERS = "patterns", "payloads", "soak", "views"
ALSO_IN_A_KERNEL = (
    "scale",
    "control",
    "forge",
    "extensions",
    "cluster",
)  # the speed table has a column for that


def in_a_kernel(name):
    print(f"\n## {name}, in a kernel", flush=True)
    with run_kernel(kernel_name="pulsing", stderr=subprocess.DEVNULL) as kernel:
        kernel.execute_interactive(f"from benchmarks.{name} import main\nif it := main(): await it")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    for name in ("speed", *(OTHERS + ALSO_IN_A_KERNEL if parser.parse_args().all else ())):
        print(f"\n## {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
        if name in ALSO_IN_A_KERNEL:
            in_a_kernel(name)


if __name__ == "__main__":
    main()
