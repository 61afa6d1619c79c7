"""Recognises and loads the checkpoints of ultralytics, which are pickles of whole models."""

from __future__ import annotations

import os
import zipfile
from typing import Any

from boxwright._cli.usage_error import UsageError, library

_NETWORKS = (b"ultralytics.nn.", b"ultralytics.engine.", b"ultralytics.models.")


def is_ultralytics_checkpoint(path: str) -> bool:
    """By the classes that it names. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            pickles = [archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl")]
    except (OSError, zipfile.BadZipFile):
        return False
    return any(package in each for each in pickles for package in _NETWORKS)


def load_ultralytics(path: str) -> Any:
    """It runs whatever code the file holds."""
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")  # Or the library installs any package that the file names.
    os.environ.setdefault("YOLO_VERBOSE", "false")  # It logs to the standard output, where a report may be going.
    ultralytics = library("ultralytics", f"the checkpoint {path}")
    if not path.endswith(".pt"):
        raise UsageError(f"{path}: ultralytics only loads a checkpoint whose name ends in .pt")
    try:
        return ultralytics.YOLO(os.path.abspath(path))  # A bare name may be taken for one to download.
    except Exception as error:
        raise UsageError(f"{path}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}") from None
