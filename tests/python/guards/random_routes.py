"""Grows a random route from a function to a number, as Python source, together with ways to change the number.

A *link* wraps a value in one more object. It gives the expression that reads the value back out, and a way to store
another in its place.
"""

import array
import collections
import configparser
import contextvars
import ctypes
import dataclasses
import enum
import functools
import io
import itertools
import json
import operator
import os
import queue
import random
import threading
import types
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn


class Link(NamedTuple):
    holder: Any
    reads: list[str]  # Expressions, with {} for the holder.
    store: Any  # Takes another value; None if the holder cannot be changed.
    noise: Any = None  # Changes something beside the value.


def define(source, **names):
    """Functions made like this are the model's own code."""
    names = {**NAMES, "__name__": "route", **names}
    exec(source, names)
    return names


NAMES = {
    module.__name__: module
    for module in (collections, dataclasses, functools, itertools, json, operator, os, np, torch)
}
ATTRIBUTE_READS = [
    "{}.value",
    "getattr({}, 'value')",
    "getattr({}, 'val' + 'ue', None)",
    "operator.attrgetter('value')({})",
    "next(map(operator.attrgetter('value'), [{}]))",
    "(lambda o: o.value if hasattr(o, 'value') else 0)({})",
]
DICT_READS = [
    "{}['value']",
    "{}.get('value')",
    "operator.getitem({}, 'value')",
    "operator.itemgetter('value')({})",
    "(lambda d: d['value'] if 'value' in d else 0)({})",
]
WHOLE_DICT_READS = [
    "dict({})['value']",
    "{{**{}}}['value']",
    "(lambda value, **_: value)(**{})",
    "[v for k, v in {}.items() if k == 'value'][0]",
    "next(iter({}.values()))",
    "dict(iter({}.items()))['value']",
]
WHOLE_SEQUENCE_READS = [
    "list({})[1]",
    "[*{}][1]",
    "(lambda a, b, *c: b)(*{})",
    "[v for v in {}][1]",
    "next(itertools.islice({}, 1, None))",
    "list(reversed({}))[-2]",
    "dict(enumerate({}))[1]",
    "list(itertools.chain.from_iterable(s for s in [{}]))[1]",
    "list(zip(*(s for s in [{}])))[1][0]",
]


def bump(store):
    counter = itertools.count(1)
    return lambda: store(next(counter))


def attributes(holder, reads=()):
    holder.beside = 0
    store = functools.partial(setattr, holder, "value")
    return Link(holder, [*ATTRIBUTE_READS, *reads], store, bump(functools.partial(setattr, holder, "beside")))


def stored(link, value):
    link.store(value)
    return link


def plain_object(value, _):
    reads = ["vars({})['value']", "{}.__dict__['value']", "object.__getattribute__({}, 'value')"]
    return stored(attributes(type("Plain", (), {})(), reads), value)


def namespace(value, _):
    return stored(attributes(types.SimpleNamespace()), value)


def slots(value, _):
    return stored(attributes(type("Slotted", (), {"__slots__": ("value", "beside")})()), value)


def python_module(value, _):
    return stored(attributes(types.ModuleType("settings"), ["vars({})['value']"]), value)


def function_attribute(value, _):
    return stored(attributes(define("def f(): pass")["f"]), value)


def thread_local(value, rng):
    return stored(attributes(rng.choice([threading.local, type("Local", (threading.local,), {})])()), value)


def torch_module(value, _):
    return stored(attributes(nn.Module()), value)


def tensor_attribute(value, _):
    return stored(attributes(torch.zeros(1)), value)


def enum_attribute(value, _):
    member = enum.Enum("Colour", "RED").RED
    member.held = value
    return Link(member, ["{}.held"], functools.partial(setattr, member, "held"))


def class_attribute(value, rng):
    base = type("Base", (), {})
    derived = type("Derived", (base,), {})
    holder = rng.choice([base, derived, derived()])
    base.value = staticmethod(value)
    target = rng.choice([base, derived] if holder is not base else [base])  # It may come to be shadowed.
    return Link(
        holder,
        ATTRIBUTE_READS,
        lambda new: setattr(target, "value", staticmethod(new)),
        bump(functools.partial(setattr, base, "beside")),
    )


def shadowed_by_instance(value, _):
    holder = type("Shadowed", (), {"value": staticmethod(value)})()
    return attributes(holder)


CLASSES = {
    "@property\n    def value(self): return self.held": ATTRIBUTE_READS,
    "value = property(operator.attrgetter('held'))": ATTRIBUTE_READS,
    "def __getattr__(self, name):\n        if name == 'value': return self.held\n        raise AttributeError(name)": (
        ATTRIBUTE_READS
    ),
    "def __getattribute__(self, name): return super().__getattribute__('held' if name == 'value' else name)": (
        ATTRIBUTE_READS
    ),
    "value = type('Descriptor', (), {'__get__': lambda _, owner, kind: owner.held})()": ATTRIBUTE_READS,
    "def get(self): return self.held": [
        "{}.get()",
        "operator.methodcaller('get')({})",
        "(lambda o: type(o).get(o))({})",
    ],
    "def __call__(self): return self.held": ["{}()", "functools.partial({})()"],
    "def __getitem__(self, key): return self.held": ["{}[0]", "next(iter({}))"],
    "def __iter__(self): yield self.held": ["next(iter({}))", "list({})[0]", "[*{}][0]"],
    "def __add__(self, other): return self.held": ["({} + 1)", "operator.add({}, 1)"],
    "def __radd__(self, other): return self.held": ["(1 + {})", "sum([{}])"],
    "def __neg__(self): return self.held": ["(-{})"],
    "@torch.no_grad()\n    def get(self): return self.held": ["{}.get()"],
}


def computed(value, rng):
    body = rng.choice(list(CLASSES))
    holder = define(f"class Holder:\n    {body}")["Holder"]()
    holder.held, holder.beside = value, 0
    noise = bump(functools.partial(setattr, holder, "beside"))
    return Link(holder, CLASSES[body], functools.partial(setattr, holder, "held"), noise)


def inherited_method(value, _):
    names = define("class A: pass\nclass B(A):\n    def get(self): return super().get()")

    def store(new):
        names["A"].get = define("def get(self): return held", held=new)["get"]

    return stored(Link(names["B"](), ["{}.get()"], store), value)


def dictionary(value, rng):
    kinds = [dict, collections.OrderedDict, collections.UserDict, type("Derived", (dict,), {})]
    inner = rng.choice([*kinds, functools.partial(collections.defaultdict, int)])(value=value, beside=0)
    holder = rng.choice([inner, inner, types.MappingProxyType(inner), collections.ChainMap(inner)])
    store = functools.partial(inner.__setitem__, "value")
    if rng.random() < 0.4:
        return Link(holder, WHOLE_DICT_READS, store)
    return Link(holder, DICT_READS, store, bump(functools.partial(inner.__setitem__, "beside")))


def borrowed_methods(value, rng):
    methods = {"__getattr__": dict.get, "__call__": rng.choice([dict.get, dict.__getitem__])}
    inner = type("Dots", (dict,), methods)(value=value, beside=0)
    store, noise = (functools.partial(inner.__setitem__, name) for name in ("value", "beside"))
    if rng.random() < 0.5:
        return Link(inner, [*ATTRIBUTE_READS, "{}('value')"], store, bump(noise))
    holder = type("Through", (), dict.fromkeys(("__getattr__", "__getitem__"), inner.get))()
    return Link(holder, [*ATTRIBUTE_READS, "{}['value']"], store, bump(noise))


def keyed_by_object(value, rng):
    key = type("Key", (), {})()
    table = rng.choice([dict, weakref.WeakKeyDictionary])({key: value})
    return Link((table, key), ["(lambda table, key: table[key])(*{})"], functools.partial(table.__setitem__, key))


def sequence(value, rng):
    holder = rng.choice([list, collections.deque, collections.UserList, type("Derived", (list,), {})])([0, value, 0])
    store = functools.partial(holder.__setitem__, 1)
    if rng.random() < 0.5 or type(holder) is collections.deque:
        return Link(holder, [*WHOLE_SEQUENCE_READS, "{}[1]"], store)
    return Link(holder, ["{}[1]", "{}[-2]", "{}.__getitem__(1)"], store, bump(functools.partial(holder.__setitem__, 0)))


def growing_list(value, _):
    holder = [value]
    return Link(holder, ["{}[-1]", "(lambda s: s[len(s) - 1])({})", "{}[::-1][0]", "({} + [])[-1]"], holder.append)


def immutable(value, rng):
    frozen = dataclasses.make_dataclass("Frozen", ["value"], frozen=True)
    return rng.choice(
        [
            Link((0, value), ["{}[1]", *WHOLE_SEQUENCE_READS[:4]], None),
            Link(
                collections.namedtuple("Named", "beside value")(0, value), ["{}.value", "{}._asdict()['value']"], None
            ),
            Link(frozen(value), ["{}.value", "dataclasses.replace({}).value"], None),
            Link(functools.partial(define("def f(a): return a")["f"], value), ["{}()", "{}.args[0]"], None),
            Link({"value": value}.get, ["{}('value')"], None),
        ]
    )


def closure(value, _):
    def store(new):
        nonlocal value
        value = new

    return Link(lambda: value, ["{}()"], store)


def global_variable(value, rng):
    body = rng.choice(["held", "globals()['held']", "eval('held')"])
    names = define(f"def get(): return {body}", held=value)
    store, noise = (functools.partial(names.__setitem__, name) for name in ("held", "beside"))
    return Link(names["get"], ["{}()"], store, bump(noise))


def default_argument(value, rng):
    if rng.random() < 0.5:
        get = define("def get(held=None): return held")["get"]
        return stored(Link(get, ["{}()"], lambda new: setattr(get, "__defaults__", (new,))), value)
    get = define("def get(*, held=None): return held")["get"]
    return stored(Link(get, ["{}()"], functools.partial(get.__kwdefaults__.__setitem__, "held")), value)


def context_variable(value, rng):
    variable = contextvars.ContextVar("variable", default=value)
    if rng.random() < 0.5:
        variable.set(value)
    return Link(variable, ["{}.get()"], variable.set)


def weak(value, rng):
    link = plain_object(value, rng)
    if rng.random() < 0.5:
        return link._replace(holder=weakref.proxy(link.holder), reads=ATTRIBUTE_READS)
    return link._replace(holder=weakref.ref(link.holder), reads=["{}().value"])


def memoised(value, _):
    names = define("@functools.cache\ndef get(key): return held", held=value)

    def store(new):
        names["held"] = new
        names["get"].cache_clear()

    return Link(names["get"], ["{}(1)"], store)


def lazily_cached(value, _):
    holder = define("class Lazy:\n    @functools.cached_property\n    def value(self): return self.held")["Lazy"]()
    holder.held = value
    return Link(holder, ["{}.value"], functools.partial(setattr, holder, "value"))


PLAIN_LINKS = [
    *(plain_object, namespace, slots, python_module, function_attribute, thread_local, torch_module, tensor_attribute),
    *(enum_attribute, class_attribute, shadowed_by_instance, computed, computed, inherited_method, dictionary),
    *(dictionary, keyed_by_object, sequence, sequence, growing_list, immutable, closure, global_variable),
    *(default_argument, context_variable, weak, memoised, lazily_cached, borrowed_methods),
]


def environment(number, rng):
    name = f"BOXWRIGHT_TEST_ROUTE_{rng.randrange(4)}"
    reads = ["int(os.environ[{}])", "int(os.getenv({}))", "json.loads(os.environ.get({}))"]
    return stored(Link(name, reads, lambda new: os.environ.update({name: str(new)})), number)


def config_file(number, _):
    config = configparser.ConfigParser()
    config["head"] = {"beside": "0"}
    reads = ["{}.getint('head', 'value')", "int({}['head']['value'])"]
    store, noise = (lambda new, name=name: config.set("head", name, str(new)) for name in ("value", "beside"))
    return stored(Link(config, reads, store, bump(noise)), number)


def buffer(number, rng):
    holder = rng.choice([np.zeros(2, np.int64), array.array("i", [0, 0]), bytearray(2), memoryview(bytearray(2))])
    reads = [
        "int({}[1])",
        "int(sum({}))",
        "int(list({})[1])",
        "int(numpy.asarray({}).max())",
        "int(torch.tensor(list({}))[1])",
    ]
    return stored(Link(holder, reads, functools.partial(holder.__setitem__, 1)), number)


def array_view(number, _):
    holder = np.zeros((2, 2), np.float32)
    reads = ["{}.T[1, 0]", "{}[0][1]", "torch.from_numpy({})[0, 1]", "({} * 1).sum()", "torch.as_tensor({}).sum()"]
    return stored(Link(holder, reads, functools.partial(holder.__setitem__, (0, 1))), number)


def tensor(number, _):
    holder = torch.zeros(())
    return stored(Link(holder, ["{}", "{}.item()", "int({})"], holder.data.fill_), number)


def size(number, rng):
    holder = rng.choice([list, set, collections.deque])()

    def store(new):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(range(new))

    reads = ["len({})", "(max({}) + 1)", "sum(1 for _ in {})", "(lambda s: sum(i in s for i in range(9)))({})"]
    return stored(
        Link(holder, [*reads, "(sorted({})[-1] + 1)", "(lambda s: str(s).count(',') + 1)({})"], store), number
    )


def nested_truth(number, _):
    holder = [[] for _ in range(9)]

    def store(new):
        for index, each in enumerate(holder):
            each[:] = [0] * (index < new)

    reads = ["sum(map(len, {}))", "sum(map(bool, {}))", "len(list(filter(None, {})))", "len(sum((s for s in {}), []))"]
    return stored(Link(holder, [*reads, "sum(any(s for s in [t]) for t in {})", "len(json.dumps({}))"], store), number)


def formatted(number, rng):
    link = rng.choice([plain_object, namespace])(number, rng)
    return link._replace(reads=["int('{{0.value}}'.format({}))", "int('%(value)d' % vars({}))"], noise=None)


def c_number(number, _):
    holder = ctypes.c_int(number)
    return Link(holder, ["{}.value"], functools.partial(setattr, holder, "value"))


def text_file(number, _):
    holder = io.StringIO()

    def store(new):
        holder.seek(0)
        holder.write(str(new))

    return stored(Link(holder, ["int({}.getvalue())"], store), number)


def iterator(number, rng):
    held = [number]
    forever = define("def forever(held):\n    while True: yield held[0]")["forever"]
    holder = rng.choice([forever(held), map(held.__getitem__, itertools.repeat(0))])
    reads = ["next({})", "{}.__next__()", "[v for v, _ in zip({}, [0])][0]", "sum(itertools.islice({}, 1))"]
    return Link(holder, reads, functools.partial(held.__setitem__, 0))


def waiting_line(number, rng):
    holder = rng.choice([queue.Queue, queue.SimpleQueue])()

    def store(new):
        while not holder.empty():
            holder.get()
        for _ in range(new):
            holder.put(0)

    return stored(Link(holder, ["{}.qsize()"], store), number)


PLAIN_ENDS = [environment, config_file, buffer, array_view, tensor, size, nested_truth, formatted]
FOREIGN_ENDS = [c_number, text_file, iterator, waiting_line]


class Route(NamedTuple):
    source: str
    function: Any
    change: Any  # Makes the route lead to another number.
    noises: list[Any]  # Each changes something that the function does not read.
    is_plain: bool


def grow(seed):
    rng = random.Random(seed)
    makers = [rng.choice(PLAIN_LINKS) for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.45:
        makers.insert(0, rng.choice(PLAIN_ENDS + FOREIGN_ENDS))
    seeds = [rng.random() for _ in makers]

    def chain(number, length):
        """The same choices each time, so that a second chain can replace a part of the first."""
        links, value = [], number
        for maker, choices in zip(makers[:length], seeds, strict=False):
            links.append(maker(value, random.Random(choices)))
            value = links[-1].holder
        return links

    links = chain(2, len(makers))
    expression = "root"
    for link in reversed(links):
        expression = rng.choice(link.reads).format(expression)
    names = define(f"def route(x):\n    return x * {expression}", root=links[-1].holder)
    stores = [*(link.store for link in links), functools.partial(names.__setitem__, "root")]
    level = rng.choice([level for level, store in enumerate(stores) if store])
    kept = [links]  # Weak references must stay alive.

    def change():
        kept.append(chain(3, level))
        stores[level](kept[-1][-1].holder if level else 3)

    source = f"{expression}  # by {', '.join(maker.__name__ for maker in makers)}; changed at level {level}"
    return Route(
        source, names["route"], change, [link.noise for link in links if link.noise], makers[0] not in FOREIGN_ENDS
    )
