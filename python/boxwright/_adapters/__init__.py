"""One module for each model library, replacing only those of its functions that branch or loop on data."""

from __future__ import annotations

import sys

from boxwright._capture.patches import Patch


def adapter_patches() -> list[Patch]:
    """The patches for the libraries that are loaded. A model that uses one has imported it already."""
    if sys.modules.get("torchvision") is None:
        return []
    from boxwright._adapters import torchvision

    return torchvision.patches()
