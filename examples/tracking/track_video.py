"""Follows the objects that an exported detector finds in a video, and draws them with their track ids.

    pip install supervision trackers
    python track_video.py model.bxw street.mp4 tracked.mp4

It needs no PyTorch. At the end it prints a line for each track.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

import boxwright

Frame = np.ndarray[Any, Any]  # Height x width x 3 bytes: blue, green and red.
Sighting = tuple[int, str]  # A frame's number, and the class that was seen in it.

UNCONFIRMED = -1  # The tracker's id for what it does not follow, or not yet.


def detect(model: boxwright.LoadedModel, frame: Frame) -> sv.Detections:
    image = np.ascontiguousarray(frame[:, :, ::-1].transpose(2, 0, 1))
    if model.score_threshold is None:  # Only a `boxwright.detector` takes bytes.
        image = image / np.float32(255)
    (found,) = model([image])
    names = dict(enumerate(model.class_names))
    return sv.Detections(
        xyxy=found["boxes"],
        confidence=found["scores"],
        class_id=found["labels"],
        mask=found["masks"][:, 0] > 0.5 if "masks" in found else None,
        data={"class_name": np.array([names.get(label, str(label)) for label in found["labels"]], str)},
    )


def track(model: boxwright.LoadedModel, video: Path, output: Path, start_score: float) -> dict[int, list[Sighting]]:
    """Writes `output`, and gives the sightings of each track."""
    try:
        info = sv.VideoInfo.from_video_path(str(video))
    except Exception as error:  # supervision raises nothing narrower.
        raise ValueError(error) from None
    tracker = ByteTrackTracker(
        frame_rate=info.fps, track_activation_threshold=start_score, high_conf_det_threshold=start_score
    )
    by_track = sv.ColorLookup.TRACK
    shapes = sv.MaskAnnotator(color_lookup=by_track), sv.BoxAnnotator(color_lookup=by_track)
    captions = sv.LabelAnnotator(color_lookup=by_track)
    tracks = defaultdict(list)
    with sv.VideoSink(str(output), info) as sink:
        for number, frame in enumerate(sv.get_video_frames_generator(str(video))):
            found = tracker.update(detect(model, frame))
            found = found[found.tracker_id != UNCONFIRMED]
            labels = []
            for _box, _mask, score, _label, track_id, data in found:
                tracks[int(track_id)].append((number, data["class_name"]))
                labels.append(f"#{track_id} {data['class_name']} {score:.2f}")
            for annotator in shapes:
                frame = annotator.annotate(frame, found)
            sink.write_frame(captions.annotate(frame, found, labels))
    return tracks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("output", type=Path, help="an .mp4 file that does not exist yet")
    parser.add_argument("--start-score", type=float, default=0.5, help="the least that starts a track (default: 0.5)")
    parser.add_argument("--score-threshold", type=float, help="what keeps a track going (default: the model's own)")
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output} exists already")
    try:
        model = boxwright.load(options.model, score_threshold=options.score_threshold)
        tracks = track(model, options.video.resolve(strict=True), options.output, options.start_score)
    except (OSError, RuntimeError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    for track_id, sightings in sorted(tracks.items()):
        ((name, _count),) = Counter(name for _number, name in sightings).most_common(1)
        print(f"#{track_id} {name}: in {len(sightings)} frames, from {sightings[0][0]} to {sightings[-1][0]}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
