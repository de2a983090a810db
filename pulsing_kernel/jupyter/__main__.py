"""Starts the Pulsing kernel: `python -m pulsing_kernel.jupyter -f CONNECTION_FILE`."""

import os
import sys

if __name__ == "__main__":
    # A user's random.py beside the notebook must not shadow Python's. IPython adds the folder back.
    if not sys.flags.safe_path and sys.path[0] in ("", os.getcwd()):
        del sys.path[0]

    from ipykernel.kernelapp import IPKernelApp

    from pulsing_kernel.jupyter.kernel import PulsingKernel

    IPKernelApp.launch_instance(kernel_class=PulsingKernel)
