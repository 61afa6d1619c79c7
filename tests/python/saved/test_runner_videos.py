"""boxwright-run on videos."""

import contextlib
import json
import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import boxwright
from colours import MODEL, paint, photos_in, refusal, with_gain
from saving import installed, records_in, run_program
from videos import H264, HEIGHT, WIDTH, ffmpeg, film, probed, times_in, without

COUNT = 30


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("videos") / "clip.mp4", COUNT)


@pytest.fixture(scope="module")
def stream(clip):
    ffmpeg("-i", clip, "-c", "copy", clip.with_suffix(".mkv"))
    return clip.with_suffix(".mkv")


@pytest.fixture(scope="module")
def whole(clip):
    return succeeded(clip)


def succeeded(*arguments, **options):
    result = run_program(MODEL, *arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return records_in(result.stdout)


def unnamed(records):
    return [without(record, "file") for record in records]


@contextlib.contextmanager
def piped(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as source:
        yield source.stdout


def started(*arguments, **options):
    return subprocess.Popen([installed("bin", "boxwright-run"), MODEL, *arguments], **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_each_frame_is_run_as_the_photo_that_ffmpeg_makes_of_it(clip, whole):
    ffmpeg("-i", clip, "%02d.png")
    assert [list(record)[:3] for record in whole] == [["file", "frame", "time"]] * COUNT
    assert [(record["frame"], record["time"]) for record in whole] == [(index, index / 25) for index in range(COUNT)]
    assert [without(record, "file", "frame", "time") for record in whole] == unnamed(succeeded("."))
    assert len({record["scores"][0] for record in whole}) == COUNT


def test_times_are_the_frames_own_at_a_variable_rate():
    milliseconds = [0, 1, 2, 500, 540, 541, 3000, 3040]
    times = "+".join(f"eq(N,{index})*{each}" for index, each in enumerate(milliseconds))
    exact = ["-vf", f"settb=1/1000,setpts='{times}'", "-enc_time_base", "1:1000", "-vsync", "passthrough"]
    film("uneven.mkv", len(milliseconds), *exact, *H264)
    records = succeeded("uneven.mkv", "--overlays", ".")
    assert [record["time"] for record in records] == [each / 1000 for each in milliseconds]
    assert times_in("uneven.mkv.overlay.mp4") == [record["time"] for record in records]


def test_every(clip, stream, whole):
    assert succeeded(clip, "--every", "7") == whole[::7]
    with piped(stream) as source:
        assert unnamed(succeeded("-", "--every", "7", stdin=source)) == unnamed(whole[::7])


def test_frames_keep_their_numbers_where_the_size_changes():
    parts = [film("a.h264", 7), film("b.h264", 9, size=(16, 16))]
    Path("joined.h264").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    records = succeeded("joined.h264")
    assert [(record["frame"], record["masks"][0]["size"]) for record in records] == [
        (index, [HEIGHT, WIDTH]) for index in range(16)
    ]
    assert succeeded("joined.h264", "--every", "3") == records[::3]


def test_rotation_is_obeyed(clip, path):
    boxwright.export(lambda image: {"pixels": image}, (torch.zeros(3, 4, 5, dtype=torch.uint8),), path)
    contents = clip.read_bytes()
    matrix = contents.index(b"tkhd") + 44  # It is in fixed point. A phone that is held upright writes the first.
    for turns, (a, b, c, d) in {-1: (0, 1, -1, 0), 2: (-1, 0, 0, -1), 1: (0, -1, 1, 0)}.items():
        entries = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
        Path(f"{turns}.mp4").write_bytes(contents[:matrix] + entries + contents[matrix + 20 :])
    plain, *turned = records_in(run_program(path, clip, "./-1.mp4", "2.mp4", "1.mp4", "--every", "99").stdout)
    for turns, record in zip((-1, 2, 1), turned, strict=True):
        np.testing.assert_array_equal(record["pixels"], np.rot90(plain["pixels"], turns, (1, 2)))


def test_folders_give_their_videos_when_asked(clip, tmp_path):
    paint(tmp_path, "a.png", "z.png")
    shutil.copy(clip, "b.MP4")
    ffmpeg("-i", clip, "-c", "copy", "-f", "mpegts", "download")
    Path("code.ts").write_text("let frames = 0")
    result = run_program(MODEL, ".")
    assert (result.returncode, photos_in(result.stdout)) == (0, ["./a.png", "./z.png"])
    assert "videos left out: 2 (./b.MP4 and others); boxwright-run takes them with --videos" in result.stderr
    for _ in range(2):  # The second run finds the first's overlays.
        result = run_program(MODEL, ".", "--videos", "--every", "20", "--overlays", "drawn")
        found = [(record["file"], record.get("time")) for record in records_in(result.stdout)]
        frames = [(name, time) for name in ("./b.MP4", "./download") for time in (0, 0.8)]
        assert (result.returncode, found) == (0, [("./a.png", None), *frames, ("./z.png", None)])
    assert "overlays of an earlier run left out: 4" in result.stderr
    assert len(os.listdir("drawn")) == 4


def test_standard_input(clip, whole):
    with clip.open("rb") as file:
        assert succeeded("-", stdin=file) == [record | {"file": "-"} for record in whole]
    result = run_program(MODEL, "-", stdin=subprocess.DEVNULL)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("boxwright-run: standard input: the video cannot be decoded")


def test_a_name_is_never_an_option_a_protocol_or_a_pattern(clip, whole):
    names = ["-y.mp4", "pipe:0", "concat:a.mp4|a.mp4", "file:a.mp4", "%d $(x) 'y'\n.mp4", os.fsdecode(b"caf\xe9.mp4")]
    film("a.mp4", 2)
    for name in names:
        shutil.copy(clip, f"./{name}")
    assert succeeded("--every", "99", "--", *names) == [whole[0] | {"file": name} for name in names]


def test_a_playlist_opens_nothing(clip):
    ffmpeg("-i", clip, "-c", "copy", "part.ts")
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\npart.ts\n#EXT-X-ENDLIST\n"
    lists = {"list.m3u8": playlist, "list.mp4": playlist, "concat.mp4": "ffconcat version 1.0\nfile part.ts\n"}
    for name, text in lists.items():
        Path(name).write_text(text)
    for name in ("list.m3u8", "concat.mp4"):  # FFmpeg would follow them.
        assert ffmpeg("-i", name, "-frames:v", "1", "-f", "rawvideo", "-")
    result = run_program(MODEL, *lists)
    assert (result.returncode, result.stdout) == (1, "")
    assert "concat.mp4: the file is a playlist" in result.stderr
    with open("concat.mp4") as file:
        result = run_program(MODEL, "-", stdin=file)
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "cut.ts"])
def test_a_broken_video_keeps_its_frames_so_far(name, tmp_path):
    film(name, COUNT, *H264, "-bf", "0", "-crf", "10", *(["-movflags", "faststart"] if name == "cut.mp4" else []))
    expected = succeeded(name)
    size, place = map(int, probed(name, "packet=size,pos")[40:42])
    os.truncate(name, place + size // 2)
    paint(tmp_path, "next.png")
    result = run_program(MODEL, name, "next.png", "--overlays", "drawn")
    *frames, photo = records_in(result.stdout)
    assert (result.returncode, photo["file"]) == (1, "next.png")
    assert 15 <= len(frames) <= 20
    assert frames == expected[: len(frames)]
    assert f"{name}: the video cannot be decoded in full" in result.stderr
    assert len(times_in(f"drawn/{name}.partial.overlay.mp4")) == len(frames)


@pytest.mark.parametrize(
    ("name", "codec", "damaged"),
    [("a.mkv", "flv", 3), ("a.mkv", "flv", 50), ("a.flv", "flv", 3), ("a.flv", "flv", 50), ("a.avi", "mjpeg", 50)],
)
def test_the_records_end_at_damage_that_ffmpeg_would_go_past(name, codec, damaged):
    film(name, 60, "-c:v", codec, "-g", "1", "-cluster_size_limit", "1", rate=5)
    expected = succeeded(name)
    place = int(probed(name, "packet=pos")[damaged])
    with open(name, "r+b") as file:
        if codec == "mjpeg":  # The picture ends soon after its scan has begun.
            file.seek(file.read().index(b"\xff\xda", place) + 20)
            file.write(b"\xff\xd9")
        else:  # The frame cannot be found, and a later one would get its number.
            file.seek(place - 4)
            file.write(bytes(20))
    result = run_program(MODEL, name)
    frames = records_in(result.stdout)
    assert (result.returncode, frames) == (1, expected[: len(frames)])
    assert damaged - 5 <= len(frames) <= damaged
    assert "cannot be decoded in full" in result.stderr


def test_a_cameras_faulty_note_is_no_damage():
    contents = Path(film("plain.h264", 5, *H264, "-bf", "0")).read_bytes()
    last = contents.rindex(b"\0\0\0\1")
    Path("noted.h264").write_bytes(contents[:last] + b"\0\0\0\1\6\5\x40abcd\x80" + contents[last:])
    assert unnamed(succeeded("noted.h264")) == unnamed(succeeded("plain.h264"))


def test_a_clip_that_begins_between_key_frames_is_not_broken():
    source = ["-f", "lavfi", "-i", "testsrc2=size=160x96:duration=2", *H264]
    ffmpeg(*source, "-x264-params", "open-gop=1", "open.mp4")
    ffmpeg("-ss", "0.7", "-i", "open.mp4", "-c", "copy", "cut.mp4")
    found = [each["scores"] for each in succeeded("cut.mp4")]
    assert found == [each["scores"] for each in succeeded("open.mp4")[18:]]

    ffmpeg(*source, "whole.ts")
    place = int(probed("whole.ts", "packet=pos")[5])
    Path("joined.ts").write_bytes(Path("whole.ts").read_bytes()[place:])
    assert [each["scores"] for each in succeeded("joined.ts")] == [
        each["scores"] for each in succeeded("whole.ts")[10:]
    ]


def test_videos_that_cannot_be_run(clip, tmp_path, path):
    Path("empty.mp4").touch()
    ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", "sound.mp4")
    film("large.mp4", 1, size=(720, 720))
    result = run_program(MODEL, "absent.mp4", "empty.mp4", "sound.mp4", "large.mp4", clip, "--max-pixels", "1535")
    reasons = [
        "No such file",
        "cannot be decoded",
        "has no video track",
        "over the limit",
        "48x32, which is over",
        "5 of 5",
    ]
    assert (result.returncode, result.stdout) == (1, "")
    for line, reason in zip(result.stderr.splitlines(), reasons, strict=True):
        assert reason in line

    boxwright.export(lambda image: {"time": image.sum()}, (torch.zeros(3, 4, 5),), path)
    (output := tmp_path / "results").write_text("earlier results")
    assert "no place for frames" in refusal(output, MODEL, clip, "--format", "coco", "--overwrite")
    assert 'called "frame" or "time"' in refusal(output, path, clip, "--overwrite")
    assert "--every" in refusal(output, MODEL, clip, "--every", "0", "--overwrite")


def test_a_video_among_named_photos_fails_alone_in_coco_results(clip, tmp_path):
    paint(tmp_path, "a.png", "z.png")
    result = run_program(MODEL, "a.png", clip, "z.png", "--format", "coco")
    found = {(each["file_name"], each["image_id"]) for each in json.loads(result.stdout)}
    assert (result.returncode, found) == (1, {("a.png", 1), ("z.png", 3)})
    assert "no place for frames" in result.stderr
    assert run_program(MODEL, "a.png", clip, "--format", "coco", "--videos").returncode == 2


def test_a_video_in_a_nameless_pipe_says_how_to_give_it(stream):
    with piped(stream) as source:
        result = run_program(MODEL, "/dev/stdin", stdin=source)
    assert result.returncode == 1
    assert "but a video; boxwright-run takes a stream as -" in result.stderr


def test_closed_standard_streams_do_not_stand_for_other_files(tmp_path):
    result = run_program(MODEL, "-", preexec_fn=lambda: os.close(0))
    assert (result.returncode, result.stdout) == (1, "")

    paint(tmp_path, "a.png", "z.png")
    result = run_program(MODEL, "a.png", "absent.png", "z.png", "-o", "results", preexec_fn=lambda: os.close(2))
    assert (result.returncode, photos_in(Path("results").read_text())) == (1, ["a.png", "z.png"])
    assert run_program(MODEL, "a.png", preexec_fn=lambda: os.close(1)).returncode == 2


def test_without_ffmpeg_photos_run_and_a_video_says_what_to_install(clip, tmp_path):
    paint(tmp_path, "a.png")
    result = run_program(MODEL, clip, "a.png", env={"PATH": str(tmp_path)})
    assert (result.returncode, photos_in(result.stdout)) == (1, ["a.png"])
    assert "apt-get install ffmpeg" in result.stderr


def test_the_overlay_shows_what_a_photos_does():
    film("odd.mkv", 3, "-c:v", "ffv1", size=(121, 161))
    ffmpeg("-i", "odd.mkv", "-frames:v", "1", "first.png")
    Path("odd.mkv.overlay.mp4").write_text("someone's file")
    succeeded("odd.mkv", "first.png", "--overlays", ".")
    assert Path("odd.mkv.overlay.mp4").read_text() == "someone's file"
    decoded = ffmpeg("-i", "odd.mkv-2.overlay.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    first = np.frombuffer(decoded, np.uint8).reshape(3, 122, 162, 3)[0, :121, :161].astype(int)
    drawn, plain = (np.abs(first - Image.open(name)).mean() for name in ("first.png.overlay.png", "first.png"))
    assert drawn < min(plain * 0.7, 16)  # The codec smooths the noise away.


def test_an_overlay_that_cannot_be_written_fails_its_video(clip):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = run_program(MODEL, clip, "--overlays", "drawn", preexec_fn=limit)
    assert (result.returncode, os.listdir("drawn")) == (1, ["clip.mp4.partial.overlay.mp4"])
    assert "cannot write its overlay" in result.stderr


def test_progress_shows_on_a_terminal(clip):
    ours, theirs = pty.openpty()
    assert started(clip, "--every", "9", stdout=subprocess.DEVNULL, stderr=theirs).wait() == 0
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "0/1 files; frame 27, 0:00:01 of 0:00:01" in shown
    assert "frames/s" in shown


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_child_outlives_the_runner(ending):
    def has_ended(child):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{child}/stat").read_text().rpartition(") ")[2][0] == "Z"
        return True

    contents = Path(film("live.y4m", 200, "-pix_fmt", "yuv420p")).read_bytes()
    with started("-", "--overlays", "drawn", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(contents[:60_000])
        process.stdin.flush()
        assert process.stdout.readline()  # It comes though the stream has not ended.
        children = " ".join(each.read_text() for each in Path(f"/proc/{process.pid}/task").glob("*/children")).split()
        assert len(children) == 2
        process.send_signal(ending)
        process.wait()
        wait_until(lambda: all(map(has_ended, children)))


def test_a_full_disk_ends_the_run_though_the_stream_goes_on():
    contents = Path(film("live.y4m", 20, "-pix_fmt", "yuv420p")).read_bytes()
    with open("/dev/full", "w") as full, started("-", stdin=subprocess.PIPE, stdout=full) as process:
        process.stdin.write(contents)
        process.stdin.flush()
        assert process.wait(120) == 2


@pytest.mark.parametrize("every", ["1", "4"])
def test_a_run_that_was_cut_anywhere_resumes_to_the_same_file(every, clip, tmp_path):
    paint(tmp_path, "a.png", "z.png")
    command = ["a.png", clip, "z.png", "--every", every, "-o", output := tmp_path / "results", "--resume"]
    succeeded(*command)
    expected = output.read_bytes()
    ends = np.cumsum([len(line) for line in expected.splitlines(keepends=True)])
    for length in (ends[0], ends[1], ends[5] + 9, ends[-3], ends[-2]):
        output.write_bytes(expected[:length])
        succeeded(*command)
        assert output.read_bytes() == expected
    succeeded(*command, env={"PATH": ""})  # A video that is done is not decoded again.

    succeeded(*command, "--overlays", "drawn")
    assert len(times_in("drawn/clip.mp4.overlay.mp4")) == len(ends) - 2
    succeeded(*command, "--overlays", "drawn", env={"PATH": ""})
    assert output.read_bytes() == expected


def test_resuming_does_not_mix_runs(clip, tmp_path, path):
    output, video = tmp_path / "results", shutil.copy(clip, "a.mp4")
    succeeded(video, "-o", output)
    lines = output.read_text().splitlines(keepends=True)
    output.write_text("".join(lines[:9]))
    assert "frame 1 of a.mp4 where this run would write frame 2" in refusal(
        output, MODEL, video, "--resume", "--every", "2"
    )
    assert "the model" in refusal(output, with_gain(0.5, path), video, "--resume")
    film(video, 12)
    assert "is not the video that its records were made from" in refusal(output, MODEL, video, "--resume")

    (tmp_path / ".results.resume").unlink()
    shutil.copy(clip, video)
    assert "gives other results" in refusal(output, path, video, "--resume")
    result = run_program(MODEL, video, "-o", output, "--resume")
    assert (result.returncode, output.read_text()) == (0, "".join(lines))
    assert "of 9 records are not known; 1 were made again" in result.stderr
    output.write_text("".join(lines[:3] + lines[4:]))
    assert "frame 4 of a.mp4 where this run would write frame 3" in refusal(output, MODEL, video, "--resume")


def test_only_the_same_stream_is_resumed(stream, tmp_path):
    def run(video):
        with piped(video) as source:
            return run_program(MODEL, "-", "-o", output, "--resume", stdin=source)

    output = tmp_path / "results"
    run(stream)
    expected = output.read_text()
    output.write_text(kept := "".join(expected.splitlines(keepends=True)[:9]))
    ffmpeg("-i", stream, "-c", "copy", "-frames:v", "4", "short.mkv")
    for video, status, reason in [(film("other.mkv", 12), 2, "another stream"), ("short.mkv", 1, "fewer frames")]:
        result = run(video)
        assert (result.returncode, output.read_text()) == (status, kept)
        assert reason in result.stderr
    assert (run(stream).returncode, output.read_text()) == (0, expected)


@pytest.mark.parametrize(
    ("kills", "flags"), [(4, ()), (2, ("--overlays", "drawn")), pytest.param(20, (), marks=pytest.mark.full)]
)
def test_kills_at_random_moments_give_the_records_of_one_run(kills, flags, detector_file, tmp_path):
    def written():
        return output.stat().st_size if output.exists() else 0

    video, output, chance = film("long.mp4", 40 * kills), tmp_path / "results", random.Random(kills)
    expected = run_program(detector_file, video).stdout
    command = [installed("bin", "boxwright-run"), detector_file, video, "-o", output, "--resume", *flags]
    for size in sorted(chance.sample(range(len(expected)), kills)):
        with subprocess.Popen(command) as process:
            if chance.random() < 0.75:  # The others come while it starts.
                wait_until(lambda size=size: written() > size or process.poll() is not None)
            else:
                time.sleep(chance.random() / 10)
            process.kill()
    subprocess.run(command, check=True, timeout=300)
    assert output.read_text() == expected
    if flags:
        assert os.listdir("drawn") == ["long.mp4.overlay.mp4"]
        assert len(times_in("drawn/long.mp4.overlay.mp4")) == 40 * kills
