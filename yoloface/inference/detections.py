"""The detection result of one image or video frame."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from yoloface.errors import YolofaceError
from yoloface.io.images import read_image, write_image
from yoloface.ops.affine import estimate_similarity_transform
from yoloface.ops.images import warp_image
from yoloface.structures import Annotations, Array, Size
from yoloface.visualization.drawing import draw_annotations

# The positions of the five landmarks in ArcFace's 112x112 crop, in OpenCV's pixel coordinates.
ARCFACE_TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)


@dataclass(frozen=True, eq=False)
class Detections:
    """The faces of one image, sorted by descending score, in pixels of the EXIF-oriented source.

    Indexing with an integer, a slice or a mask returns Detections: `faces[faces.scores > 0.8]`.
    """

    boxes: Array  # [N,4] xyxy
    scores: Array  # [N]
    classes: Array  # [N] indices into `names`
    landmarks: Array  # [N,K,2]
    size: Size  # the width and height of the source
    names: Sequence[str] = ("face",)
    source: str | None = None  # the path of the image or video
    frame: int | None = None  # the frame index, for a video
    pixels: Array | None = field(default=None, repr=False)  # if None, `image` reads `source`
    time: float | None = None  # the presentation time of a video frame, in seconds

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, key: int | slice | Sequence[int] | Array) -> Self:
        indices = np.atleast_1d(np.arange(len(self))[key])
        return replace(
            self,
            boxes=self.boxes[indices],
            scores=self.scores[indices],
            classes=self.classes[indices],
            landmarks=self.landmarks[indices],
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    @property
    def image(self) -> Array:
        """The RGB source image [H,W,3]. A file is read on each access, to keep results small."""
        return read_image(str(self.source))[0] if self.pixels is None else self.pixels

    def to_annotations(self) -> Annotations:
        """Return the boxes, classes and landmarks as annotations, without the scores."""
        return Annotations(self.boxes, self.classes, self.landmarks)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `to_json` as built-in types."""
        columns = (
            self.boxes.astype(float).round(2).tolist(),
            self.scores.astype(float).round(4).tolist(),
            self.classes.tolist(),
            self.landmarks.astype(float).round(2).tolist(),
        )
        keys = ("box", "score", "class", "landmarks")
        return {
            "source": self.source,
            "frame": self.frame,
            **({} if self.time is None else {"time": round(self.time, 6)}),
            "width": self.size[0],
            "height": self.size[1],
            "faces": [dict(zip(keys, face, strict=True)) for face in zip(*columns, strict=True)],
        }

    def to_json(self) -> str:
        """Return one line of `detections.jsonl`, without the line break."""
        return json.dumps(self.to_dict())

    def format_captions(self) -> list[str]:
        """Return one caption per face: its score, after its class name if there are several."""
        prefixes = [f"{name} " if len(self.names) > 1 else "" for name in self.names]
        return [
            f"{prefixes[class_id]}{score:.2f}"
            for class_id, score in zip(self.classes, self.scores, strict=True)
        ]

    def draw(self) -> Array:
        """Return an RGB copy [H,W,3] of the source with the boxes, landmarks and scores drawn."""
        return draw_annotations(self.image, self.to_annotations(), self.format_captions())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the image that `draw` returns, in the format of the suffix, and return its path."""
        output_path = Path(path).expanduser()
        source_path = Path(self.source or "")
        if output_path.is_file() and source_path.is_file() and output_path.samefile(source_path):
            raise YolofaceError(f"{output_path}: is the source image; save to another path")
        write_image(output_path, self.draw())
        return output_path

    def crops(self, side: int = 112) -> Array:
        """Return RGB face crops [N,side,side,3], aligned to the ArcFace template."""
        validate_landmark_count(self.landmarks.shape[1])
        crops = np.empty((len(self), side, side, 3), np.uint8)
        if len(self):
            image, template = self.image, ARCFACE_TEMPLATE * (side / 112)
            for crop, landmarks in zip(crops, self.landmarks, strict=True):
                # Recognition models are trained on crops that treat both point sets as pixel
                # centers.
                matrix = estimate_similarity_transform(landmarks + 0.5, template + 0.5)
                crop[:] = warp_image(image, matrix, (side, side), (0, 0, 0))
        return crops


def validate_landmark_count(landmark_count: int) -> None:
    """Raise YolofaceError unless a model with `landmark_count` landmarks can align face crops."""
    if landmark_count != len(ARCFACE_TEMPLATE):
        raise YolofaceError(
            f"aligned crops require a model with 5 face landmarks, got {landmark_count}"
        )
