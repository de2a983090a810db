"""`pk.remote`: a class whose instances are actors."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from pulsing_kernel.client import description, session
from pulsing_kernel.client import options as checks
from pulsing_kernel.client.actors import resolve, upgrade
from pulsing_kernel.client.handle import Handle, handle_for, route_of
from pulsing_kernel.client.spawning import Blueprint, ClassFacts
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.records import Options
from pulsing_kernel.transport import attachment, failures, threads
from pulsing_kernel.transport.link import Request

if TYPE_CHECKING:
    from pulsing_kernel.client.pool import Pool


class ActorClass:
    """A class with `spawn`. Its other attributes, and subclassing it, lead to the class itself."""

    wraps_class = True

    def __init__(self, cls: type, options: Options, preset: dict[str, Any] | None = None) -> None:
        self.__wrapped__ = cls
        self.__doc__ = cls.__doc__
        self.__module__ = cls.__module__
        self._options = options
        self._preset = preset or {}  # `name` and `replace`, when given as options
        self._facts: ClassFacts | None = None

    def options(self, **options: Any) -> ActorClass:
        """The same class with other options. docs/actors.md lists them."""
        preset = {key: options.pop(key) for key in ("name", "replace") if key in options}
        return ActorClass(
            self.__wrapped__, checks.updated(self._options, options), self._preset | preset
        )

    def spawn(self, /, *args: Any, **kwargs: Any) -> Handle:
        """Start an actor and return at once. Calls wait in its mailbox until `__init__` is done.

        `name=` names the actor, and also reaches a constructor that declares `name`.
        """
        blueprint, name = self._plan(args, kwargs)
        return blueprint.spawn(name)

    def pool(self, size: int, /, *args: Any, **kwargs: Any) -> Pool:
        """Start `size` actors with equal arguments. With `name=`, they are name-0 and so on."""
        from pulsing_kernel.client.pool import Pool

        pool = Pool([], *self._plan(args, kwargs))
        pool.resize(size)
        return pool

    def resolve(self, name: str) -> Handle:
        """As `pk.resolve`, but the actor must be of this class."""
        handle: Handle = resolve(name)
        if (kind := route_of(handle).identity["type"]) != self.__wrapped__.__name__:
            raise TypeError(f"actor {name!r} is a {kind}, not a {self.__wrapped__.__name__}")
        return handle

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Blueprint, str | None]:
        facts = self._facts = self._facts or ClassFacts(self.__wrapped__)
        given = dict(self._preset)
        for key in ("name", "replace") if self._options.keep else ("name",):
            if key in kwargs and (key == "name" or key not in facts.keywords):
                given[key] = kwargs[key] if facts.takes(key, len(args)) else kwargs.pop(key)
        name = None if given.get("name") is None else checks.check_name(given["name"])
        if self._options.keep and name is None:
            raise ValueError("keep=True needs a name to be found by: spawn(..., name=...)")
        return Blueprint(facts, self._options, args, kwargs, bool(given.get("replace"))), name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.__wrapped__.__name__
        raise TypeError(
            f"{name} is an actor class: write {name}.spawn(...). "
            f"For an ordinary object, write {name}.__wrapped__(...)."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name.endswith("_") and name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("__wrapped__", "__doc__", "__module__", "_options", "_preset", "_facts"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)
            self._facts = None

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self.__wrapped__,)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorClass, (self.__wrapped__, self._options, self._preset)

    @property
    def __signature__(self) -> inspect.Signature:
        return description.signature_of(self.__wrapped__)

    def __repr__(self) -> str:
        changed = {
            k: v for k, v in self._options._asdict().items() if v != Options._field_defaults[k]
        }
        shown = "".join(f", {key}={value!r}" for key, value in (self._preset | changed).items())
        return f"<actor class {self.__wrapped__.__qualname__}{shown}>"


@overload
def remote(cls: type | ActorClass, /, **options: Any) -> ActorClass: ...
@overload
def remote(**options: Any) -> Callable[[type], ActorClass]: ...
def remote(cls: Any = None, /, **options: Any) -> Any:
    """Make an actor class: `@pk.remote`, `@pk.remote(**options)` or `pk.remote(Cls)`."""
    if cls is None:
        ActorClass(object, Options()).options(**options)  # a mistake shows at this line
        return lambda cls: remote(cls, **options)
    if not isinstance(cls, type | ActorClass):
        raise TypeError(f"pk.remote takes a class, not {cls!r}. Make the function a method of one.")
    made = (cls if isinstance(cls, ActorClass) else ActorClass(cls, Options())).options(**options)
    session.register(made.__wrapped__.__name__, made)
    return made


def _create(kind: str, name: str | None, args: Any, kwargs: Any) -> str:
    named = {} if name is None else {"name": name}
    handle = session.registered[kind].spawn(*args, **kwargs | named)
    route_of(handle).pin()
    return route_of(handle).id


def _for_the_node(function: Callable[..., object]) -> Callable[..., None]:
    """Do for a caller of actors@1 what needs code, which the node does not have."""

    def run(request: Request, *args: object) -> None:
        try:
            request.answer(function(*args))
        except Exception as error:
            request.refuse(ServiceError(Code.INVALID_ARGUMENT, failures.summary(error)))

    return lambda *args: threads.workers.submit(lambda: run(*args))


attachment.handlers["create"] = _for_the_node(_create)
attachment.handlers["upgrade"] = _for_the_node(lambda identity: upgrade(handle_for(identity)))
