"""The cache folder, and the compiled code in it, which is named by a hash of all that went into it."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from boxwright._engine.reports import warn

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    if folder := os.environ.get("BOXWRIGHT_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "boxwright"


def write_in_one_step(path: Path, data: bytes) -> None:
    """Other processes find what was there before, or all of this."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(data)
        draft.replace(path)


def identity_of(program: str | os.PathLike[str]) -> str:
    """Changes when the file is replaced, and costs no run of it."""
    path = Path(program).resolve()
    return f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}"


def stored(ingredients: Sequence[str], suffix: str, make: Callable[[], bytes]) -> Path:
    """A file that begins with what `make` gives, which is only called if there is none."""
    name = hashlib.sha256(repr(list(ingredients)).encode(errors="backslashreplace")).hexdigest() + suffix
    wanted, code = cache_folder() / "code", None
    try:
        path = _private(wanted) / name
        if contents_of(path) is None:
            _write(path, code := make())
        return path
    except OSError as error:
        if wanted not in _stand_ins:
            warn(
                f"boxwright: cannot keep compiled code ({error}); set BOXWRIGHT_CACHE_DIR to a folder of your own",
                RuntimeWarning,
            )
    path = _stand_in_for(wanted) / name
    if contents_of(path) is None:
        _write(path, make() if code is None else code)
    return path


def contents_of(path: Path) -> bytes | None:
    """None unless the file is whole. Loading a library that was cut short would kill the process."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    code = data[:-_DIGEST_BYTES]
    return code if hashlib.sha256(code).digest() == data[-_DIGEST_BYTES:] else None


def _private(folder: Path) -> Path:
    """Whoever can write to it can run code in this process."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder that only this user can open")
    return folder.absolute()


def _write(path: Path, code: bytes) -> None:
    write_in_one_step(path, code + hashlib.sha256(code).digest())


_stand_ins: dict[Path, Path] = {}


def _stand_in_for(wanted: Path) -> Path:
    """A folder that lasts as long as the process."""
    if wanted not in _stand_ins:
        _stand_ins[wanted] = Path(tempfile.mkdtemp(prefix="boxwright-"))
        atexit.register(functools.partial(_remove, _stand_ins[wanted], os.getpid()))
    return _stand_ins[wanted]


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
