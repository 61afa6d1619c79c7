"""Writes a file so that a failure leaves what was there."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives an empty file, which takes the place of `path` if all goes well. A link is written through."""
    target = Path(os.path.realpath(path))
    with _draft_for(target, path) as draft:
        yield draft
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)


def check_replaceable(path: Path) -> None:
    """Raises now what `replacing` would raise only after a long job."""
    with _draft_for(Path(os.path.realpath(path)), path):
        pass


@contextlib.contextmanager
def _draft_for(target: Path, path: Path) -> Iterator[Path]:
    """Errors name `path`, which is how the user gave the target."""
    draft = target.with_name(f".boxwright-{secrets.token_hex(8)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Expected the path of a regular file")
        draft.touch(exist_ok=False)
        yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
