"""The package's locks. A fork waits for all, so that a child inherits no half-made program and no half-made patch.

Each may be taken under those before it, but not the other way round.
"""

from __future__ import annotations

import os
import threading

CAPTURE_LOCK = threading.RLock()  # Held while a model is looked at or captured, and so while libraries are patched.
WEIGHTS_LOCK = threading.RLock()  # Held while weights are folded and packed.
PATCH_LOCK = threading.RLock()  # Held while a patch is put in place or taken away.
CACHE_LOCK = threading.RLock()  # Held while a model's cache, which has several parts, is read or filled.

# Those that were registered last are acquired first.
for _lock in (CACHE_LOCK, PATCH_LOCK, WEIGHTS_LOCK, CAPTURE_LOCK):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
