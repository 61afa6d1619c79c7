"""The decoders that boxwright-run and the Python package share give Pillow's pixels, or a clear error."""

import ctypes
import io
import os
import struct
import subprocess

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image

import boxwright
from boxwright._cli.photos import read_photo as read_for_commands
from boxwright._errors import BadPhotoError, PhotoTooLargeError
from boxwright._saved.photos import Feeder, Recorder, list_photos, read_photo
from colours import MODEL, paint, photos_in
from folders import encoded
from saving import installed, run_program
from tools.workload import photo

ORIENTATION = 0x112
HEIGHT, WIDTH = 21, 35


def sample(mode="RGB", size=(HEIGHT, WIDTH)):
    image = to_pil_image(photo(size=size))
    if mode == "CMYK":
        return Image.merge(mode, [*image.convert(mode).split()[:3], image.getchannel("B")])
    if mode.endswith("A"):
        image.putalpha(image.getchannel("G"))
    return image.convert(mode)


def noise(*channels, dtype=np.uint8):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=(HEIGHT, WIDTH, *channels), dtype=dtype)


def tiff_of(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def bmp_of(rows, bits, *, size=(WIDTH, HEIGHT), compression=0, after_header=b"", header=40, gap=0):
    colours = len(after_header) // 4 if bits <= 8 else 0
    if header == 12:
        info = struct.pack("<IHHHH", header, *size, 1, bits) + after_header
    else:
        info = struct.pack("<IiiHHI12xI4x", header, *size, 1, bits, compression, colours)
        info = (info + after_header).ljust(header, b"\0") if bits > 8 else info.ljust(header, b"\0") + after_header
    return (
        b"BM" + struct.pack("<I4xI", 14 + len(info) + gap + len(rows), 14 + len(info) + gap) + info + bytes(gap) + rows
    )


def heic_of(image):
    """Pillow cannot write one, so libheif does."""
    heif, pointer = ctypes.CDLL("libheif.so.1"), ctypes.c_void_p

    class Status(ctypes.Structure):
        _fields_ = (("code", ctypes.c_int), ("subcode", ctypes.c_int), ("message", ctypes.c_char_p))

    def call(name, *arguments):
        (function := getattr(heif, f"heif_{name}")).restype = Status
        assert (status := function(*arguments)).code == 0, status.message

    heif.heif_context_alloc.restype = heif.heif_image_get_plane.restype = pointer
    context, encoder, picture, stride = pointer(heif.heif_context_alloc()), pointer(), pointer(), ctypes.c_int()
    call("context_get_encoder_for_format", context, 1, ctypes.byref(encoder))
    call("encoder_set_lossy_quality", encoder, 95)
    call("image_create", *image.size, 1, 10, ctypes.byref(picture))
    call("image_add_plane", picture, 10, *image.size, 8)
    rows = heif.heif_image_get_plane(picture, 10, ctypes.byref(stride))
    for y, row in enumerate(np.asarray(image)):
        ctypes.memmove(rows + y * stride.value, row.tobytes(), row.nbytes)
    call("context_encode_image", context, picture, encoder, None, None)
    with open(os.memfd_create("photo"), "rb") as file:
        call("context_write_to_file", context, b"/proc/self/fd/%d" % file.fileno())
        return file.read()


def by_pillow(contents):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB"))


def assert_as_pillow(files):
    for name, contents in files.items():
        np.testing.assert_array_equal(read_photo(contents), by_pillow(contents), str(name))


def test_webp():
    frames = {"save_all": True, "append_images": [sample().rotate(180)]}
    ways = {"lossy": {}, "lossless": {"lossless": True}, "exact": {"lossless": True, "exact": True}, "moving": frames}
    assert_as_pillow(
        {(mode, way): encoded(sample(mode), "WEBP", **ways[way]) for mode in ("RGB", "RGBA") for way in ways}
    )


def test_tiff_as_pillow_writes_it():
    lossless = ["raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "lzma", "zstd"]
    ways = [(mode, way) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK") for way in lossless]
    ways += [(mode, "jpeg") for mode in ("L", "RGB", "CMYK", "YCbCr")]
    ways += [("1", "group3"), ("1", "group4"), ("YCbCr", "tiff_lzw")]
    files = {(mode, way): encoded(sample(mode), "TIFF", compression=way, strip_size=900) for mode, way in ways}
    assert_as_pillow(files | {"pages": encoded(sample(), "TIFF", save_all=True, append_images=[sample("1")])})


def test_tiff_as_others_write_it():
    rgb, planes = {"photometric": "rgb"}, {"photometric": "rgb", "planarconfig": "separate"}
    assert_as_pillow(
        {
            "tiles": tiff_of(noise(3), tile=(16, 16), compression="zlib", predictor=True, **rgb),
            "planes": tiff_of(noise(3).transpose(2, 0, 1), rowsperstrip=4, **planes),
            "tiled planes": tiff_of(noise(3).transpose(2, 0, 1), tile=(16, 32), compression="zlib", **planes),
            "big": tiff_of(noise(3), bigtiff=True, **rgb),
            "deep": tiff_of(noise(3, dtype=np.uint16), **rgb),
            "deep, high byte first": tiff_of(noise(4, dtype=np.uint16), byteorder=">", extrasamples=[2], **rgb),
            "deep inks": tiff_of(noise(4, dtype=np.uint16), photometric="separated"),
            "premultiplied": tiff_of(noise(4), extrasamples=[1], **rgb),
            "spare channels": tiff_of(noise(5), extrasamples=[0, 0], planarconfig="contig", **rgb),
            "negative": tiff_of(noise(), photometric="miniswhite"),
            "negative bits": tiff_of(noise() > 127, photometric="miniswhite"),
        }
    )
    grey = noise(dtype=np.uint16)
    np.testing.assert_array_equal(read_photo(tiff_of(grey)), np.dstack([grey >> 8] * 3))


def test_bmp():
    def rows(bits):
        return np.random.default_rng(0).bytes((WIDTH * bits + 31) // 32 * 4 * HEIGHT)

    palette = np.random.default_rng(1).bytes(1024)
    # A run, pixels as they are, and the end of a row; then a jump, and the end of the picture.
    runs = b"\2\x12" + b"\0\4\1\2\3\4" + b"\0\0" + b"\0\2\3\0" + b"\3\x07" + b"\0\1"
    nibbles = b"\2\x12" + b"\0\4\x34\x56" + b"\0\0" + b"\6\x78" + b"\0\1"
    fields = {"compression": 3, "after_header": struct.pack("<3I", 0xF800, 0x7E0, 0x1F)}
    with_alpha = {"compression": 3, "after_header": struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000)}
    assert_as_pillow(
        {mode: encoded(sample(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")}
        | {
            "four bits": bmp_of(rows(4), 4, after_header=palette[:64]),
            "short palette": bmp_of(rows(8), 8, after_header=palette[:400]),
            "OS/2": bmp_of(rows(8), 8, after_header=palette[:768], header=12),
            "555": bmp_of(rows(16), 16),
            "565": bmp_of(rows(16), 16, **fields),
            **{f"header of {size}": bmp_of(rows(32), 32, header=size, **with_alpha) for size in (56, 108, 124)},
            "top first": bmp_of(rows(24), 24, size=(WIDTH, -HEIGHT)),
            "gap": bmp_of(rows(24), 24, gap=10),
            "runs": bmp_of(runs, 8, size=(6, 2), compression=1, after_header=palette),
            "runs of nibbles": bmp_of(nibbles, 4, size=(6, 2), compression=2, after_header=palette[:64]),
        }
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation):
    (exif := Image.Exif())[ORIENTATION] = orientation
    assert_as_pillow(
        {
            "WebP": encoded(sample(), "WEBP", exif=exif),
            "WebP by XMP": encoded(sample(), "WEBP", xmp=b'<x tiff:Orientation="%d"/>' % orientation),
            "TIFF": encoded(sample(), "TIFF", exif=exif, compression="tiff_lzw"),
        }
    )
    # Pillow hands this kind to a part of libtiff that flips it, and then turns it again.
    stored = Image.fromarray(by_pillow(encoded(sample("YCbCr"), "TIFF", compression="tiff_lzw")))
    found = read_photo(encoded(sample("YCbCr"), "TIFF", compression="tiff_lzw", exif=exif))
    np.testing.assert_array_equal(found, by_pillow(encoded(stored, "PNG", exif=exif)))

    # Pillow has another library for AVIF, which rounds colours in its own way.
    avif = encoded(sample(size=(32, 48)), "AVIF", exif=exif, subsampling="4:4:4", speed=10, max_threads=1)
    np.testing.assert_allclose(read_photo(avif).astype(int), by_pillow(avif), atol=1)


def test_heic(tmp_path):
    image = sample(size=(66, 90))
    contents = heic_of(image)
    assert np.abs(read_photo(contents).astype(int) - image).mean() < 4  # The format is lossy.
    (tmp_path / "a.heic").write_bytes(contents)
    np.testing.assert_array_equal(
        read_for_commands(tmp_path / "a.heic").permute(1, 2, 0), read_photo(contents) / np.float32(255)
    )
    with pytest.raises(PhotoTooLargeError, match="90x66"):
        read_photo(contents, 66 * 90 - 1)
    with pytest.raises(BadPhotoError, match="the HEIC cannot be decoded"):
        read_photo(contents[:-99])


def test_without_libheif_a_photo_says_what_to_install(tmp_path):
    paint(tmp_path, "a.png")
    (tmp_path / "b.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    (libraries := tmp_path / ".libraries").mkdir()
    (libraries / "libheif.so.1").write_text("the search ends here")
    result = run_program(MODEL, ".", cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": str(libraries)})
    assert (result.returncode, photos_in(result.stdout)) == (1, ["./a.png"])
    assert "b.heic: the file is HEIC, which needs libheif" in result.stderr
    assert "apt-get install libheif1" in result.stderr


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF"])
def test_limits_cuts_and_damage(kind):
    contents = encoded(sample(), kind)
    whole = read_photo(contents, HEIGHT * WIDTH)
    with pytest.raises(PhotoTooLargeError, match=f"{WIDTH}x{HEIGHT}, which is over the limit"):
        read_photo(contents, HEIGHT * WIDTH - 1)
    for length in range(0, len(contents) - 24, 23):
        with pytest.raises(BadPhotoError):
            read_photo(contents[:length])
    random, refused = np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(contents)
        damaged[random.integers(min(len(contents), 200))] ^= int(random.integers(1, 256))
        try:
            assert read_photo(damaged, 10_000).size <= 30_000
        except (BadPhotoError, PhotoTooLargeError):
            refused += 1
    assert refused > 0
    np.testing.assert_array_equal(read_photo(memoryview(contents)), whole)


def test_a_tiff_that_was_cut_in_its_palette_is_not_read_as_grey():
    contents = encoded(sample("P"), "TIFF", compression="tiff_lzw")
    with pytest.raises(BadPhotoError, match="truncated"):
        read_photo(contents[:-100])
    np.testing.assert_array_equal(read_photo(contents), sample("P").convert("RGB"))


def test_what_would_give_wrong_pixels_is_refused():
    jpeg = encoded(sample(size=(64, 64)), "TIFF", compression="jpeg")
    middle = jpeg.index(b"\xff\xda") + 200
    for contents, reason in [
        (tiff_of(noise().astype(np.float32)), "floating-point"),
        (tiff_of(noise(dtype=np.uint32)), "32 bits"),
        (tiff_of(noise(9), photometric="minisblack", planarconfig="contig"), "9 channels"),
        (encoded(sample("LAB"), "TIFF"), "colour space"),
        (tiff_of(noise(3), subfiletype=1), "camera raw"),
        (tiff_of(noise(3), extratags=[(50706, "B", 4, (1, 4, 0, 0), True)]), "camera raw"),
        (jpeg[:middle] + b"\xff\xd9" + jpeg[middle + 2 :], "premature end"),
        (bmp_of(b"\2\1\0\0", 8, size=(2, 2), compression=1, after_header=bytes(8)), "truncated"),
        (bmp_of(b"", 24, size=(0, 5)), "no pixels"),
        (encoded(sample(), "GIF"), "but GIF"),
    ]:
        with pytest.raises(BadPhotoError, match=reason):
            read_photo(contents)
    with pytest.raises(PhotoTooLargeError, match="tiles"):
        read_photo(tiff_of(noise(), tile=(2048, 1024), compression="zlib"), 10_000)


def test_the_runner_takes_them_from_folders_and_pipes(tmp_path):
    names = []
    for kind in ("avif", "bmp", "tiff", "webp"):
        for name in (f"{kind} download", f"photo.{kind.upper()}"):
            (tmp_path / name).write_bytes(encoded(sample(), kind))
            names.append(str(tmp_path / name))
    result = run_program(MODEL, tmp_path)
    assert (result.returncode, photos_in(result.stdout)) == (0, sorted(names))
    for name in names:
        command = [installed("bin", "boxwright-run"), MODEL, "/dev/stdin"]
        piped = subprocess.check_output(command, input=(tmp_path / name).read_bytes(), timeout=60).decode()
        assert piped.replace("/dev/stdin", name) in result.stdout


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_python_finds_feeds_and_records_as_the_runner_does(threshold, detector_file, tmp_path):
    paint(tmp_path, "z.png", ".thumbnails/a.png")
    sample(size=(60, 80)).save(tmp_path / os.fsdecode(b'caf\xe9 "1".webp'))
    (tmp_path / "notes.txt").write_text("not a photo")
    model, listing = boxwright.load(detector_file)._model, list_photos([tmp_path])
    feed, record = Feeder(model), Recorder(model)
    lines = [record(str(each), model.run(feed(read_photo(each)), 1, False), threshold) for each in listing.photos]
    result = run_program(detector_file, tmp_path, *(["--score-threshold", str(threshold)] if threshold else []))
    assert [line.decode() for line in lines] == result.stdout.splitlines()
    assert [f"boxwright-run: {message}" for message in listing.left_out] == result.stderr.splitlines()
    assert len(lines) == len(listing.left_out) == 2


def test_python_feeds_bfloat16_and_refuses_what_is_no_photo(path):
    boxwright.export(lambda x: {"top": x.amax()}, (torch.zeros(3, 4, 5, dtype=torch.bfloat16),), path)
    model = boxwright.load(path)._model
    outputs = model.run(Feeder(model)(np.full((2, 2, 3), 255, np.uint8)), 1, False)
    assert Recorder(model)("a", outputs) == b'{"file":"a","top":1.0}'

    boxwright.export(torch.neg, (torch.ones(2),), path)
    with pytest.raises(boxwright.InputError, match="takes one image"):
        Feeder(boxwright.load(path)._model)
    with pytest.raises(FileNotFoundError, match="absent"):
        read_photo(path.with_name("absent.png"))
    with pytest.raises(BadPhotoError):
        read_photo(os.fsencode(path))
