"""What real folders of photos hold, which boxwright-run and the Ray example must treat alike."""

import io
import re

from torchvision.transforms.functional import to_pil_image

from tools.workload import photo

HIDDEN_FOLDERS = [".thumbnails", "@eaDir", "__MACOSX", "$RECYCLE.BIN", "#recycle", "System Volume Information"]
END_MARKER = b"\xff\xd9"


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def unread_photos():
    """Files by name. Some are known only by their contents, and some only by their names."""
    image = to_pil_image(photo(size=(8, 8)))
    files = {kind: encoded(image, kind) for kind in ("gif", "ppm")}
    files["jxl"] = b"\0\0\0\fJXL " + bytes(40)
    named = {f"photo.{kind.upper()}": contents for kind, contents in files.items()}
    return named | {f"{kind} download": contents for kind, contents in files.items()} | {"a.NEF": b"?", "a.tga": b"?"}


def jpegs_whole_and_cut():
    """Two dicts of files by name. Those that are cut short do not simply stop."""
    image = to_pil_image(photo(size=(64, 80)))
    ways = {"plain": {}, "progressive": {"progressive": True}, "restarts": {"restart_marker_blocks": 2}}
    whole = {f"{name}.jpg": encoded(image, "JPEG", **options) for name, options in ways.items()}
    cut = {}
    for name, contents in whole.items():
        start = contents.index(b"\xff\xda") + 20
        markers = [start + found.start() for found in re.finditer(rb"\xff[\xd0-\xd7\xda]", contents[start:])]
        for length in {
            start,
            (start + len(contents)) // 2,
            len(contents) - 12,
            contents.index(b"\xff\0", start) + 1,
            *markers,
        }:
            cut[f"{length} of {name}"] = contents[:length] + END_MARKER
        cut[f"zeros after {name}"] = contents[: start + 99] + bytes(50_000)
    whole["padded.jpg"] = whole["plain.jpg"][:-2] + bytes(99) + END_MARKER
    whole["two.jpg"] = encoded(image, "MPO", save_all=True, append_images=[image])
    whole["grey.jpg"] = encoded(image.convert("L"), "JPEG", progressive=True)
    return whole, cut
