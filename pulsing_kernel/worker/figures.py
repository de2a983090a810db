"""The matplotlib backend of actors: figures show in the calling cell, as inline ones would."""

import io
from typing import Any

from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from pulsing_kernel.runtime.callers import output_flushers
from pulsing_kernel.transport import attachment
from pulsing_kernel.transport.call import current_job
from pulsing_kernel.worker.rich_output import publish


def png(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


class FigureManager(FigureManagerBase):
    def __init__(self, canvas: Any, num: int | str) -> None:
        super().__init__(canvas, num)
        self.job = current_job.get()
        attachment.printed = True

    def show(self) -> None:
        figure = self.canvas.figure
        publish({"image/png": png(figure), "text/plain": repr(figure)})

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        for manager in Gcf.get_all_fig_managers():
            manager.show()
            Gcf.destroy(manager)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def _show_leftovers() -> None:
    """As at the end of a cell, show and close the figures that this call left open."""
    for manager in Gcf.get_all_fig_managers():
        if getattr(manager, "job", None) is current_job.get():
            manager.show()
            Gcf.destroy(manager)


output_flushers.insert(0, _show_leftovers)
