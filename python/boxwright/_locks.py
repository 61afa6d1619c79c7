"""The package's locks. A fork waits for both, so that a child inherits no half-made program and no patched library."""

from __future__ import annotations

import os
import threading

# Held while a model is looked at or captured, since captures patch libraries for the whole process.
CAPTURE_LOCK = threading.RLock()
# Held while weights are folded and packed. It may be taken under the other, but not the other way round.
WEIGHTS_LOCK = threading.RLock()


def _acquire() -> None:
    CAPTURE_LOCK.acquire()
    WEIGHTS_LOCK.acquire()


def _release() -> None:
    WEIGHTS_LOCK.release()
    CAPTURE_LOCK.release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
