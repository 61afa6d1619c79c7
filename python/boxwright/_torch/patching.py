"""Puts a function of Boxwright's in the place of a library's: for a while on one thread, or for good.

    with patched(Patch(Boxes, "clip", lambda original, boxes, size: ...)):
        model(images)

Other threads may be running the same library. So what really takes the function's place is a dispatcher, which calls
the replacement on a thread that has asked for one, and the original on any other. It stays while any thread needs it.
"""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import functools
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from boxwright import _native
from boxwright._locks import PATCH_LOCK
from boxwright._values.absent import ABSENT

Function = Callable[..., Any]
_Place = tuple[int, str]  # The id of an owner, and a name.


class Patch(NamedTuple):
    """`replacement(original, *args, **kwargs)` is called in place of `owner.name`.

    The owner is a class, a module or an instance. For a builtin, it is the module that uses it. For a method that the
    class neither has nor inherits, `original` is None.
    """

    owner: Any
    name: str
    replacement: Function


class _ThisThread(threading.local):
    replacements: Mapping[_Place, Function] = types.MappingProxyType({})


@dataclasses.dataclass
class _Site:
    """A place that holds a dispatcher."""

    place: _Place
    dispatcher: object
    own: Any  # What the owner itself held there, or ABSENT.
    hidden: Any  # What a lookup found there, which a class may have inherited.
    users: int = 0


_this_thread = _ThisThread()
_sites: dict[_Place, _Site] = {}
_sites_by_dispatcher: dict[int, _Site] = {}
_lasting_wrappers: weakref.WeakSet[Function] = weakref.WeakSet()


@contextlib.contextmanager
def patched(*patches: Patch) -> Iterator[None]:
    """On this thread only. Of several patches of one place, only the latest acts."""
    with contextlib.ExitStack() as undo:
        for owner, name, _ in patches:
            _occupy(owner, name)
            undo.callback(_vacate, owner, name)
        replacements = {(id(owner), name): replacement for owner, name, replacement in patches}
        with _acting({**_this_thread.replacements, **replacements}):
            yield


def lifted(owner: object, name: str) -> contextlib.AbstractContextManager[None]:
    """Within this, the thread's patch of `owner.name`, if it has one, does not act."""
    return _acting({place: each for place, each in _this_thread.replacements.items() if place != (id(owner), name)})


def all_lifted() -> contextlib.AbstractContextManager[None]:
    return _acting({})


def behind_dispatcher(value: object) -> tuple[Any, Function | None]:
    """What is in `value`'s place when nothing is patched, and this thread's replacement for it, if any."""
    site = _sites_by_dispatcher.get(id(value))
    return (site.hidden, _this_thread.replacements.get(site.place)) if site else (value, None)


def unpatched(function: Any) -> Any:
    """What is behind Boxwright's own dispatchers and lasting wrappers. Anyone else's wrapper stays."""
    function = behind_dispatcher(function)[0]
    is_ours = isinstance(function, types.FunctionType) and function in _lasting_wrappers
    return unpatched(function.__wrapped__) if is_ours else function


def wrap_for_good(owner: type, name: str, wrap: Callable[[Function], Function]) -> None:
    """For every thread, and only once. A method that `owner` inherits is wrapped for it alone, and not in its base."""
    with PATCH_LOCK:
        method = _native.class_attribute(owner, name, ABSENT)
        if isinstance(method, types.FunctionType) and method not in _lasting_wrappers:
            _lasting_wrappers.add(wrapper := wrap(method))
            _put(owner, name, wrapper)


@contextlib.contextmanager
def _acting(replacements: Mapping[_Place, Function]) -> Iterator[None]:
    outer, _this_thread.replacements = _this_thread.replacements, replacements
    try:
        yield
    finally:
        _this_thread.replacements = outer


def _occupy(owner: Any, name: str) -> None:
    place = id(owner), name
    with PATCH_LOCK:
        if place not in _sites:
            own = vars(owner).get(name, ABSENT)
            dispatcher = _dispatcher(place, _inherited(owner, name) if own is ABSENT else own)
            hidden = _native.class_attribute(owner, name, ABSENT) if isinstance(owner, type) else own
            site = _Site(place, staticmethod(dispatcher) if isinstance(own, staticmethod) else dispatcher, own, hidden)
            _put(owner, name, site.dispatcher)
            _sites[place] = _sites_by_dispatcher[id(site.dispatcher)] = site
        _sites[place].users += 1


def _vacate(owner: Any, name: str) -> None:
    with PATCH_LOCK:
        site = _sites[id(owner), name]
        site.users -= 1
        if not site.users:
            del _sites[site.place], _sites_by_dispatcher[id(site.dispatcher)]
            _put(owner, name, site.own)


def _inherited(owner: Any, name: str) -> Any:
    return getattr(builtins, name) if isinstance(owner, types.ModuleType) else getattr(owner, name, None)


def _dispatcher(place: _Place, original: Any) -> Function:
    """It goes by its place, so a copy that `from module import name` took meanwhile acts like the place ever after."""

    @functools.wraps(original, updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        replacement = _this_thread.replacements.get(place)
        return original(*args, **kwargs) if replacement is None else replacement(original, *args, **kwargs)

    return dispatch


def _put(owner: Any, name: str, value: Any) -> None:
    """ABSENT takes the name away."""
    if isinstance(owner, type):
        if value is ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, value)
    elif value is ABSENT:
        vars(owner).pop(name, None)
    else:
        vars(owner)[name] = value
