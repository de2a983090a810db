"""Has `multiprocessing` fork by default. Any version of Python may run this file.

Python 3.14's default is a fork server. That needs a Unix socket, which a sandbox may not open,
and can run only functions that a new process can import, which a notebook's are not.
"""

import sys


def fork_by_default(multiprocessing: object) -> None:
    """Unlike `set_start_method`, this leaves the program free to choose another."""
    context = vars(multiprocessing)["context"]._default_context
    context._default_context = context.get_context("fork")


if __name__ == "sitecustomize":
    fork_by_default(__import__("multiprocessing"))
    sys.path.remove(__file__.rpartition("/")[0])
    _own = sys.modules.pop(__name__)
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ImportError:
        sys.modules[__name__] = _own
