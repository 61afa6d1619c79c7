"""boxwright-run reads photos as Pillow does. The model here returns its input."""

import os
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin
from torchvision.transforms.functional import to_pil_image, to_tensor

import boxwright
from folders import encoded, jpegs_whole_and_cut
from saving import forge, records_in, run_program, split
from tools.workload import photo

ORIENTATION = 0x112


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    path = tmp_path_factory.mktemp("echo") / "echo.bxw"
    boxwright.export(lambda image: {"pixels": image}, (torch.zeros(3, 4, 5, dtype=torch.uint8),), path)
    return path


def sample():
    return to_pil_image(photo(size=(21, 35)))


def with_alpha():
    image = sample()
    image.putalpha(sample().getchannel("G"))
    return image


def pixels_by_name(model, *paths):
    result = run_program(model, *paths)
    assert result.returncode == 0, result.stderr
    return {os.path.basename(record["file"]): np.array(record["pixels"]) for record in records_in(result.stdout)}


def assert_as_pillow(model, folder):
    found = pixels_by_name(model, folder)
    assert sorted(found) == sorted(os.listdir(folder))
    for name, pixels in found.items():
        expected = np.asarray(ImageOps.exif_transpose(Image.open(folder / name)).convert("RGB"))
        np.testing.assert_array_equal(pixels.transpose(1, 2, 0), expected, name)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_of(samples, colour_type, interlaced=False, before=b"", after=b""):
    """What Pillow cannot write: 16-bit colour, interlacing, and chunks after the pixels."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    parts = [samples[y::down, x::across] for y, x, down, across in passes] if interlaced else [samples]
    rows = b"".join(b"\0" + row.astype(f">u{samples.itemsize}").tobytes() for part in parts for row in part)
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], 8 * samples.itemsize, colour_type, 0, 0, interlaced)
    body = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + body + chunk(b"IEND", b"")


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_every_kind_of_pixel(echo, tmp_path):
    inks = sample().convert("CMYK")
    inks = Image.merge("CMYK", [*inks.split()[:3], sample().getchannel("B")])
    rgb, deep = np.asarray(sample()), np.random.default_rng(0).integers(1 << 16, size=(9, 7, 4), dtype=np.uint16)
    files = {
        **{f"subsampling{level}.jpg": encoded(sample(), "JPEG", subsampling=level) for level in range(3)},
        "progressive.jpg": encoded(sample(), "JPEG", progressive=True),
        "rgb.jpg": encoded(sample(), "JPEG", keep_rgb=True),
        "grey.jpg": encoded(sample().convert("L"), "JPEG"),
        "cmyk.jpg": encoded(inks, "JPEG"),
        "trailing.jpg": encoded(sample(), "JPEG") + b"a video",
        "dot.jpg": encoded(sample().resize((1, 1)), "JPEG"),
        **{f"{mode}.png": encoded(with_alpha().convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
        "four bits.png": encoded(sample().quantize(16), "PNG", bits=4, transparency=3),
        "colour key.png": encoded(sample(), "PNG", transparency=sample().getpixel((0, 0))),
        "interlaced.png": png_of(rgb, 2, interlaced=True),
        "gamma.png": png_of(rgb, 2, before=chunk(b"gAMA", struct.pack(">I", 100_000))),
        "no end.png": png_of(rgb, 2)[:-12],
        "deep.png": png_of(deep[..., :3], 2),
        "deep alpha.png": png_of(deep, 6, interlaced=True),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    assert_as_pillow(echo, tmp_path)


def test_sixteen_bit_grey_is_scaled(echo, tmp_path):
    levels = np.arange(256).reshape(16, 16)
    Image.fromarray((257 * levels).astype(np.uint16)).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(pixels_by_name(echo, tmp_path)["grey.png"], [levels] * 3)


def test_every_orientation(echo, tmp_path):
    exif = Image.Exif()
    exif[0x10F] = "maker"
    for exif[ORIENTATION] in range(10):
        for exif.endian in "<>":
            for kind in ("jpg", "png"):
                sample().save(tmp_path / f"{exif[ORIENTATION]}{ord(exif.endian)}.{kind}", exif=exif)
    exif[ORIENTATION] = 6
    tiff, xmp = exif.tobytes()[6:], b'<x tiff:Orientation="8"/>'
    (tmp_path / "late.png").write_bytes(png_of(np.asarray(sample()), 2, after=chunk(b"eXIf", tiff)))
    sample().save(tmp_path / "xmp.jpg", xmp=xmp)
    sample().save(tmp_path / "both.jpg", xmp=xmp, exif=exif)
    sample().save(tmp_path / "nonsense.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    for key, text in {
        "XML:com.adobe.xmp": xmp.decode(),
        "Raw profile type exif": f"\nexif\n{len(tiff)}\n{tiff.hex()}\n",
    }.items():
        (texts := PngImagePlugin.PngInfo()).add_itxt(key, text)
        sample().save(tmp_path / f"{key[:3]}.png", pnginfo=texts)
    with pytest.warns(UserWarning, match="EXIF"):
        assert_as_pillow(echo, tmp_path)


def test_the_contents_decide_and_any_name_will_do(echo, tmp_path):
    names = [
        "PHOTO.JPG",
        "b.Png",
        "no extension",
        'a "quoted" \\ name.jpeg',
        "café ☕.png",
        "[1,2].png",
        "line\nend.png",
    ]
    for index, name in enumerate([*names, os.fsdecode(b"caf\xe9.jpg"), "-dash.txt", ".hidden.png"]):
        (tmp_path / name).write_bytes(encoded(sample(), "JPEG" if index % 2 else "PNG"))
    assert_as_pillow(echo, tmp_path)
    result = run_program(echo, "--", *os.listdir(tmp_path), cwd=tmp_path)
    assert [record["file"] for record in records_in(result.stdout)] == os.listdir(tmp_path)
    sample().save(tmp_path / "[3,4]", "PNG")
    assert [record["file"] for record in records_in(run_program(echo, "[3,4]", cwd=tmp_path).stdout)] == ["./[3,4]"]


def test_folders_are_searched_in_order_and_each_file_is_run_once(echo, tmp_path):
    (tmp_path / "b" / "c").mkdir(parents=True)
    for name in ("z.png", "b/c/y.png", "b/x.png", "a.png"):
        sample().save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("not a photo")
    (tmp_path / "._a.png").write_text("attributes")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    result = run_program(echo, "z.png", ".", tmp_path / "a.png", cwd=tmp_path)
    assert [record["file"] for record in records_in(result.stdout)] == ["z.png", "./a.png", "./b/c/y.png", "./b/x.png"]
    assert (result.returncode, result.stderr) == (0, "boxwright-run: files that are not photos left out: 4\n")


def test_unreadable_photos_are_named_and_the_rest_go_on(echo, tmp_path):
    jpeg, png = (encoded(to_pil_image(photo(size=(60, 60))), kind) for kind in ("JPEG", "PNG"))
    size = jpeg.index(b"\xff\xc0") + 5
    bad = {
        "cut.jpg": (jpeg[: len(jpeg) * 3 // 4], "truncated"),
        "cut.png": (png[: len(png) // 2], "truncated"),
        "damaged.png": (png[:200] + bytes(50) + png[250:], "cannot be decoded"),
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"<html>", "not a JPEG, PNG, WebP"),
        "tune.jpg": (b"\xff\xfb" + bytes(99), "cannot be decoded"),
        "vast.jpg": (
            jpeg[:size] + struct.pack(">HH", 65000, 65000) + jpeg[size + 4 :],
            "65000x65000, which is over the limit",
        ),
        "vast.png": (
            png[:8] + chunk(b"IHDR", struct.pack(">II", 2**31 - 1, 2**31 - 1) + png[24:29]) + png[33:],
            "limit",
        ),
    }
    for name, (contents, _) in bad.items():
        (tmp_path / name).write_bytes(contents)
    for name in ("a.png", "good.png", "z.png"):
        (tmp_path / name).write_bytes(png)
    result = run_program(echo, tmp_path, "absent.png")
    assert [os.path.basename(record["file"]) for record in records_in(result.stdout)] == ["a.png", "good.png", "z.png"]
    *complaints, absent, summary = result.stderr.splitlines()
    for complaint, (name, (_, reason)) in zip(complaints, bad.items(), strict=True):
        assert reason in complaint.partition(f"{name}: ")[2]
    assert (absent, summary) == (
        "boxwright-run: absent.png: No such file or directory",
        "boxwright-run: 9 of 12 photos failed",
    )
    assert result.returncode == 1
    assert [run_program(echo, tmp_path / "a.png", "--max-pixels", limit).returncode for limit in ("3600", "3599")] == [
        0,
        1,
    ]


def test_a_jpeg_that_was_cut_short_fails_however_it_ends(echo, tmp_path):
    whole, cut = jpegs_whole_and_cut()
    for name, contents in (whole | cut).items():
        (tmp_path / name).write_bytes(contents)
    result = run_program(echo, ".", cwd=tmp_path)
    assert [record["file"] for record in records_in(result.stdout)] == [f"./{name}" for name in sorted(whole)]
    assert (result.returncode, result.stderr.count("the JPEG is truncated")) == (1, len(cut))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_model_of_floats_gets_them_from_0_to_1(dtype, path):
    image = Image.fromarray((np.arange(768) % 256).astype(np.uint8).reshape(16, 16, 3))
    image.save(path.with_name("levels.png"))
    boxwright.export(lambda x: {"pixels": x}, (torch.zeros(1, 3, 4, 5, dtype=dtype),), path)
    found = torch.tensor(pixels_by_name(path, path.parent)["levels.png"]).to(dtype)
    torch.testing.assert_close(found, to_tensor(image).to(dtype)[None], rtol=0, atol=1e-7 * (dtype is torch.float64))


@pytest.mark.parametrize(("shorter", "longest", "size"), [(48, 999, (80, 48)), (9, 999, (15, 9)), (48, 50, (50, 30))])
def test_a_photo_is_resized_as_by_pillow_if_the_file_asks(shorter, longest, size, echo, path):
    header, data = split(echo)
    header["__metadata__"]["properties"] = (
        f'{{"shorter_side":"{shorter}","longest_side":"{longest}","channel_order":"BGR"}}'
    )
    sample().save(path.with_name("a.png"))
    found = pixels_by_name(forge(path, header, data), path.parent)["a.png"]
    np.testing.assert_array_equal(found[::-1].transpose(1, 2, 0), sample().resize(size, Image.Resampling.BILINEAR))
