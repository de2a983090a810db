"""The Pulsing kernel: IPython's, with the extension loaded and the node on its way."""

import threading

from ipykernel.ipkernel import IPythonKernel

from pulsing_kernel.client import session
from pulsing_kernel.protocol import __version__


class PulsingKernel(IPythonKernel):
    implementation = "pulsing"
    implementation_version = __version__

    @property
    def banner(self) -> str:  # type: ignore[override]
        return f"Pulsing {__version__}. Type %pulsing help to begin.\n{super().banner}"

    def start(self) -> None:
        assert self.shell is not None
        self.shell.extension_manager.load_extension("pulsing_kernel")
        super().start()  # type: ignore[no-untyped-call]
        threading.Thread(target=session.node, name="pulsing-start", daemon=True).start()
