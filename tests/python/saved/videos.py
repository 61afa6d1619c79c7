"""Videos whose frames can be told apart by the results of the detector in colours.py."""

import subprocess

import numpy as np

HEIGHT, WIDTH = 32, 48
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", "10", "-threads", "1")


def ffmpeg(*arguments, given=b""):
    command = ["ffmpeg", "-loglevel", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True, timeout=120).stdout


def film(path, count, *options, size=(HEIGHT, WIDTH), rate=25):
    """Each frame is a little redder than the one before, and has a corner of green and some noise."""
    frames = np.random.default_rng(0).integers(40, size=(count, *size, 3), dtype=np.uint8)
    frames[..., 0] += (np.arange(count) * 200 // count).astype(np.uint8)[:, None, None]
    frames[:, : size[0] // 2, : size[1] // 4, 1] += 200
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{size[1]}x{size[0]}", "-r", rate, "-i", "-"]
    ffmpeg(*source, *(options or H264), f"file:{path}", given=frames.tobytes())
    return path


def probed(path, entries):
    command = [
        "ffprobe",
        "-loglevel",
        "error",
        "-select_streams",
        "v",
        "-show_entries",
        entries,
        "-of",
        "default=nw=1:nk=1",
    ]
    return subprocess.check_output([*command, path], text=True, timeout=120).split()


def times_in(path):
    return sorted(map(float, probed(path, "packet=pts_time")))


def without(record, *fields):
    return {key: value for key, value in record.items() if key not in fields}
