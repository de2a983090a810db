"""Long strings, which pickle would copy once more than is needed."""

import ctypes
import pickle
from typing import Any

_LONG = 16 << 20
_as_utf8 = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyUnicode_AsUTF8AndSize", ctypes.pythonapi)
)


def uncopied(value: Any) -> Any:
    """The value, or a stand-in that arrives as it."""
    return _Text(value) if type(value) is str and len(value) >= _LONG else value


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text

    def __reduce__(self) -> tuple[Any, ...]:
        size = ctypes.c_ssize_t()
        try:
            address = _as_utf8(self._text, ctypes.byref(size))
        except UnicodeEncodeError:  # it has lone surrogates
            return str, (self._text,)
        memory: Any = (ctypes.c_ubyte * size.value).from_address(address)
        memory.owner = self._text
        return str, (pickle.PickleBuffer(memory), "utf-8")
