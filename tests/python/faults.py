"""Faults for the debugging tools to find. Each is a context manager, and acts on what is compiled and run inside it.

Inside it, each back end that Boxwright asks its extension for comes wrapped, and shows the fault what its passes and
kernels give. A kernel's fault acts after its step, so the next layer of a chain of convolutions does not see it.

Forked children inherit a fault. For a new process, run this file in the place of Python:

    python faults.py "wrong_kernel('conv')" SCRIPT.py [ARGS]
    python faults.py "bad_rewrite('limit_nms', 'limit=\\d+', 'limit=2')" -m boxwright [ARGS]

`where` is a pattern. For a kernel, it is searched for in a line such as
"conv [float32[1, s0, s1, 3], float32[8, 3, 3, 3], float32[8]] -> [float32[1, s0, s1, 8]] @ body.conv1 (net.py:12)".
For a pass, it is searched for in the text of the graph that the pass is given.
"""

import contextlib
import re
import runpy
import signal
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np

from aids import wrapped_backend
from boxwright import _native

_MAKERS_OF_BACK_ENDS = ("Backend", "native_backend", "gpu_backend", "offline_gpu_backend")
_PASSES = {
    each.name
    for backend in (_native.Backend(), _native.offline_gpu_backend())
    for purpose in _native.Purpose
    for each in _native.pipeline(backend, purpose)
}


class _Planted:
    """What the wrapped back ends call. They may outlive a fault, and then do no harm."""

    fault = None

    @classmethod
    def after_pass(cls, name, before, after):
        return cls.fault and cls.fault.after_pass(name, before, after)

    @classmethod
    def after_kernel(cls, signature, memory, dtype, shape):
        if cls.fault:
            cls.fault.after_kernel(signature, memory.view(np.int16 if dtype == "bfloat16" else dtype).reshape(shape))


def _wrapping(make):
    return lambda *args: wrapped_backend(make(*args), _Planted)


class _Fault(contextlib.AbstractContextManager):
    def __enter__(self):
        self._patches = contextlib.ExitStack()
        for owner, name, replacement in self.replacements():
            self._patches.enter_context(mock.patch.object(owner, name, replacement))
        return self

    def __exit__(self, *_):
        self._patches.close()

    def replacements(self):
        yield _Planted, "fault", self
        for name in _MAKERS_OF_BACK_ENDS:
            yield _native, name, _wrapping(getattr(_native, name))

    def after_pass(self, name, before, after):
        """Gives the text of a graph to take the place of `after`, or None."""

    def after_kernel(self, signature, result):
        """May write to `result`, which is a NumPy array."""


class _InKernel(_Fault):
    def __init__(self, op, where, act):
        self._op, self._where, self._act = op, where, act

    def after_kernel(self, signature, result):
        if signature.startswith(f"{self._op} ") and re.search(self._where, signature):
            self._act(result)


class _InPass(_Fault):
    def __init__(self, name, act):
        assert name in _PASSES
        self._name, self._act = name, act

    def after_pass(self, name, before, after):
        return self._act(str(before), str(after)) if name == self._name else None


class _InDerivation(_Fault):
    """Acts on the backward graph: where a tool is given it, and where the first pass is."""

    def __init__(self, act):
        self._act = act

    def replacements(self):
        derive, compile_backward = _native.Differentiated.derive_backward, _native.Differentiated.backward
        first_pass = _native.pipeline(_native.Backend(), _native.Purpose.running)[0].name

        def derive_backward(halves, outputs):
            derived = derive(halves, outputs)
            text = self._act(str(halves.derive_forward().graph), str(derived.graph))
            graph = _native.parse_graph(text or str(derived.graph))
            return SimpleNamespace(graph=graph, sources=derived.sources, reached=derived.reached)

        def backward(halves, outputs):
            text = str(derive_backward(halves, outputs).graph)
            with mock.patch.object(_Planted, "fault", _InPass(first_pass, lambda *_: text)):
                return compile_backward(halves, outputs)

        yield from super().replacements()
        yield _native.Differentiated, "derive_backward", derive_backward
        yield _native.Differentiated, "backward", backward


def throw(*_):
    raise RuntimeError("a planted fault")


def crash(*_):
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # Without pytest's dump of the stack.
    signal.raise_signal(signal.SIGSEGV)


def hang(*_):
    time.sleep(3600)


def halve_last_channels(result):
    """As a kernel with a bad tail would: the last quarter of the last axis."""
    result[..., result.shape[-1] * 3 // 4 :] /= 2


def wrong_kernel(op, where="", act=halve_last_channels):
    """`act` gets the first result of each kernel for `op`. It may also be `throw`, `crash` or `hang`."""
    return _InKernel(op, where, act)


def bad_rewrite(name, pattern, replacement):
    """If the pass `name` adds lines that match `pattern`, it gets all such lines wrong.

    The name may also be "differentiate", whose result is the backward graph.
    """

    def act(before, after):
        is_at_work = len(re.findall(pattern, after)) > len(re.findall(pattern, before))
        return re.sub(pattern, replacement, after) if is_at_work else None

    return _InDerivation(act) if name == "differentiate" else _InPass(name, act)


def failing_pass(name, where="", act=throw):
    """`act` is `throw`, `crash` or `hang`."""
    return _InPass(name, lambda before, _: act() if re.search(where, before) else None)


def run_python(fault, *arguments, **options):
    """Runs Python on `arguments` in a new process, with `fault`: the text of a call of a function above, or None."""
    planting = [__file__, fault] if fault else []
    command = [sys.executable, *planting, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


if __name__ == "__main__":
    with eval(sys.argv[1]):
        if sys.argv[2] == "-m":
            del sys.argv[:3]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            del sys.argv[:2]
            runpy.run_path(sys.argv[0], run_name="__main__")
