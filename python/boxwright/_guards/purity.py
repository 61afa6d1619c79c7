"""What is known of functions that are not written in Python. Any other is an obstacle."""

from __future__ import annotations

import enum
import re

from boxwright._guards import causes
from boxwright._guards.categories import names_in
from boxwright._torch import state


class Purity(enum.Enum):
    PURE = enum.auto()  # Its result depends on its arguments alone.
    SETTING = enum.auto()  # It reads a setting, and can be asked again.
    FLAG = enum.auto()  # The same, for one that a capture may itself have changed for a while.
    SETS_FLAG = enum.auto()


_PURE_PACKAGES = names_in(
    "_abc _ast _bisect _blake2 _codecs _collections _decimal _functools _hashlib _heapq _json _md5 _opcode",
    "_operator _random _sha1 _sha2 _sha256 _sha3 _sha512 _sre _stat _statistics _string _struct _tokenize _typing",
    "_warnings _weakref _datetime array ast binascii boxwright builtins cmath collections datetime decimal",
    "functools itertools math numpy operator re struct torch types typing unicodedata weakref zlib",
)
_PURE = names_in(
    "gc.collect",
    "_contextvars.ContextVar _io.BytesIO _io.StringIO _queue.SimpleQueue _thread.RLock _thread._local",
    "_thread.allocate_lock _thread.lock posix._path_normpath posix._path_splitroot_ex posix.fspath sys.audit",
    "sys.exc_info sys.exception sys.getsizeof sys.intern",
)
_SETTINGS = names_in(
    "_locale.localeconv _thread.get_ident _thread.get_native_id posix.cpu_count posix.getcwd posix.getpid",
    "posix.getuid posix.sched_getaffinity posix.uname sys.getdefaultencoding sys.getfilesystemencoding",
    "sys.getrecursionlimit sys.is_finalizing",
)
# By the package and the function's own name.
_OBSTACLES = {
    r"time\.\w+|_?datetime\.(now|utcnow|today)": causes.CLOCK,
    r"posix\.(urandom|getrandom)|numpy\.(seed|get_state|set_state|ranf|sample|[gs]et_bit_generator)": causes.RANDOM,
    r"_?io\.\w+|posix\.(\w*stat|\w*open|read\w*|write\w*|\w*dir|access)": causes.FILES,
    r"numpy\.(load|save|savez\w*|savetxt|loadtxt|genfromtxt|fromfile|fromregex|memmap|tofile|dump)": causes.FILES,
    state.USES_FILE: causes.FILES,
    state.READS_GPU_MEMORY: "the call asks how much memory the GPU has left",
    r"_?decimal\.\w+context": causes.of_function("the context of decimal"),
    r"builtins\.(input|breakpoint)": "the call reads from the terminal, which compiled code cannot repeat",
}
_OBSTACLE = re.compile("|".join(f"(?P<at{at}>{pattern})" for at, pattern in enumerate(_OBSTACLES)))


def purity_of(module: str, name: str, only_constants: bool) -> Purity | str:
    """Or why it is an obstacle."""
    package = module.partition(".")[0]
    if f"{module}.{name}" in _PURE:
        return Purity.PURE
    if f"{module}.{name}" in _SETTINGS:
        return Purity.SETTING
    if cause := obstacle_in(package, name):
        return cause
    if package == "torch" and only_constants:
        if state.READS_FLAG.fullmatch(name):
            return Purity.FLAG
        if state.SETS_FLAG.fullmatch(name):
            return Purity.SETS_FLAG
    return Purity.PURE if package in _PURE_PACKAGES else causes.of_function(f"{module}.{name}()")


def obstacle_in(package: str, name: str) -> str | None:
    found = _OBSTACLE.fullmatch(f"{package}.{name}")
    return found and next(cause for at, cause in enumerate(_OBSTACLES.values()) if found[f"at{at}"])
