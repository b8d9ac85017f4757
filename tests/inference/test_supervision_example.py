import re

import numpy as np
import pytest

import yoloface

from helpers import ROOT, STORED_CHECKPOINT
from video_helpers import decode_video, write_video


def test_documented_example_tracks_and_blurs_a_moving_face(image_paths, monkeypatch):
    pytest.importorskip("trackers")
    page = (ROOT / "docs/detection.md").read_text()
    (code,) = re.findall(r"^```python supervision\n(.*?)^```", page, re.M | re.S)
    detector = yoloface.load(STORED_CHECKPOINT, conf_thres=0.3)
    monkeypatch.setattr(yoloface, "load", lambda conf_thres: detector)
    faces = max(detector(image_paths), key=lambda faces: faces.scores.max(initial=0))
    frames = [np.zeros_like(faces.image), *(np.roll(faces.image, 7 - x, axis=1) for x in range(8))]
    write_video("video.mp4", frames)

    namespace = {}
    exec(code, namespace)
    tracker_ids = namespace["tracks"].tracker_id
    assert 0 <= tracker_ids.max() < len(faces)  # no face changed its track
    output = decode_video("blurred.mp4")
    assert len(output) == len(frames)
    x1, y1, x2, y2 = faces.boxes[0].astype(int)
    source_edges, output_edges = (
        abs(np.diff(image[y1 + 2 : y2, x1:x2].astype(int), axis=1)).max()
        for image in (faces.image, output[-1].to_ndarray(format="rgb24"))
    )
    assert output_edges < source_edges / 2
