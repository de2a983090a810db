"""Giving a running actor a new class, and leaving it as it was if that fails."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import invalidate_caches
from types import CoroutineType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from pulsing_kernel.runtime.actor import Actor
from pulsing_kernel.runtime.job import Job
from pulsing_kernel.transport import pickling
from pulsing_kernel.transport.sources import is_library

_loaded_at = time.time()  # modules were read from disk at this time or later


def mark_loaded() -> None:
    global _loaded_at
    _loaded_at = time.time()


def upgrade(actor: Actor, job: Job, reload: bool, done: Callable[[type], None]) -> Any:
    """Swap the class and run `on_upgrade`. Returns a coroutine if that hook is async."""
    instance = actor.instance
    with ExitStack() as undo:
        if reload:
            _forget_edited_modules(undo)
        cls, restore_classes = pickling.install(lambda: job.caller.open(job))
        undo.callback(restore_classes)
        undo.callback(_restore, instance, type(instance), _attributes(instance))
        object.__setattr__(instance, "__class__", cls)
        pending = instance.on_upgrade() if hasattr(cls, "on_upgrade") else None
        later = undo.pop_all()
    if not isinstance(pending, CoroutineType):
        return done(cls)

    async def finish() -> None:
        with later:
            await pending
            later.pop_all()
        done(cls)

    return finish()


def _attributes(instance: object) -> dict[str, Any]:
    members = [member for cls in type(instance).__mro__ for member in vars(cls).values()]
    slots = [m.__name__ for m in members if isinstance(m, MemberDescriptorType)]
    filled = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
    return {**getattr(instance, "__dict__", {}), **filled}


def _restore(instance: object, cls: type, attributes: dict[str, Any]) -> None:
    object.__setattr__(instance, "__class__", cls)
    for name in _attributes(instance).keys() - attributes.keys():
        object.__delattr__(instance, name)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)


def _forget_edited_modules(undo: ExitStack) -> None:
    """Unload the user's modules that changed on disk, and those that hold parts of them."""
    own = {
        name: module
        for name, module in list(sys.modules.items())
        if name != "__main__" and not is_library(name) and getattr(module, "__file__", None)
    }
    stale = {name for name, module in own.items() if _edited(module)}
    if not stale:
        return
    while users := {name for name in own.keys() - stale if _uses(own[name], stale)}:
        stale |= users
    undo.callback(sys.modules.update, {name: own[name] for name in stale})
    undo.callback(globals().update, _loaded_at=_loaded_at)
    for name in stale:
        del sys.modules[name]
    invalidate_caches()
    mark_loaded()


def _edited(module: ModuleType) -> bool:
    try:  # the file system's clock ticks coarsely, and so may lag
        return os.stat(str(module.__file__)).st_ctime > _loaded_at - 0.005
    except OSError:
        return False


def _uses(module: ModuleType, names: set[str]) -> bool:
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType) and value.__name__ in names:
            return True
        if isinstance(value, type | FunctionType) and value.__module__ in names:
            return True
    return False
