"""Exceptions on their way back to a caller, with their frames and the source of their cells."""

import pickle
from typing import Any

import cloudpickle

from pulsing_kernel.protocol.errors import RemoteError
from pulsing_kernel.transport.pickling import Pickler

_PACKAGE = __file__.removesuffix("transport/failures.py")


class _Lenient(Pickler):
    """Keeps arrays in the pickle, since a failure has no attachments."""

    def __init__(self) -> None:
        super().__init__()
        cloudpickle.Pickler.__init__(self, self._chunks, 4)

    def reducer_override(self, obj: Any) -> Any:
        return NotImplemented if hasattr(type(obj), "__array__") else super().reducer_override(obj)


def hide_own_frames(error: BaseException) -> BaseException:
    """Start the traceback at the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return error.with_traceback(frames)


def summary(error: BaseException) -> str:
    import traceback

    lines = traceback.format_exception_only(error)
    return lines[-1 if isinstance(error, SyntaxError) else 0].strip()


def describe(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(error))


def pack_failure(error: BaseException) -> bytes:
    """Never fails: what cannot be pickled is replaced by its text."""
    whole = _dumps(error) or _dumps(_without_unpicklable_parts(error))
    return pickle.dumps((whole, _dumps(error.__traceback__), summary(error)))


def unpack_failure(body: bytes) -> BaseException:
    whole, frames, text = pickle.loads(body)
    try:
        error: BaseException = pickle.loads(whole)
    except Exception:
        error = RemoteError(text).with_traceback(pickle.loads(frames) if frames else None)
    return error


def _dumps(value: object) -> bytes:
    try:
        return _Lenient().dumps(value)
    except Exception:
        return b""


def _without_unpicklable_parts(error: BaseException) -> BaseException:
    def kept(value: object) -> object:
        return value if _dumps(value) else object.__repr__(value)

    try:
        copy = type(error).__new__(type(error))
    except TypeError:
        return error
    copy.args = tuple(map(kept, error.args))
    copy.__dict__.update({name: kept(value) for name, value in vars(error).items()})
    if error.__cause__:
        copy.__cause__ = RemoteError(summary(error.__cause__))
    return copy.with_traceback(error.__traceback__)
