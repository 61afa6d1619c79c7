"""The photo for the page to show. Browsers cannot read every format, and do not all turn a photo as the server does."""

from __future__ import annotations

import numpy as np

from boxwright._saved.photos import read_photo
from boxwright._server.bodies import Reply
from boxwright._server.tensors import Body

_LONGEST_SIDE = 1600


def preview_of(photo: Body, most_pixels: int) -> Reply:
    """Rows of RGB bytes. Each pixel stands for a square of the photo's, whose side is `Preview-Step`."""
    pixels = read_photo(photo, most_pixels)
    height, width = pixels.shape[:2]
    step = -(-max(height, width) // _LONGEST_SIDE)
    # Four samples of each square are enough to calm fine patterns.
    rows, columns = (
        [np.minimum(np.arange(offset, side + offset, step), side - 1) for offset in (0, step // 2)]
        for side in (height, width)
    )
    total = np.sum([pixels[np.ix_(ys, xs)] for ys in rows for xs in columns], axis=0, dtype=np.uint16)
    headers = {"Photo-Height": str(height), "Photo-Width": str(width), "Preview-Step": str(step)}
    return Reply([(total // 4).astype(np.uint8).tobytes()], "application/octet-stream", headers)
