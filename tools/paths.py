"""Where the checkout is, and where everything derived from it is kept."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("BOXWRIGHT_DEV_CACHE") or _USER_CACHE / "boxwright-dev").absolute()
