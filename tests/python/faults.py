"""Faults for the debugging tools to find. Each is a context manager, and acts on what is compiled and run inside it.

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

from boxwright import _native


class _Fault(contextlib.AbstractContextManager):
    def __enter__(self):
        _native.plant_faults(self)
        return self

    def __exit__(self, *_):
        _native.plant_faults(None)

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
        assert name in (*_native.pass_names(False), *_native.pass_names(True), "differentiate")
        self._name, self._act = name, act

    def after_pass(self, name, before, after):
        return self._act(str(before), str(after)) if name == self._name else None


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

    return _InPass(name, act)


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
