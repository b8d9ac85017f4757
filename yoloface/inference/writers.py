"""Writes the output files of one image or video frame."""

import os
from dataclasses import dataclass
from pathlib import Path

from yoloface.errors import ImageError
from yoloface.inference.detections import Detections
from yoloface.io.images import WRITABLE_IMAGE_SUFFIXES, write_image
from yoloface.io.yolo_format import format_yolo_labels


@dataclass(frozen=True)
class ResultWriter:
    """Writes annotated images, label files and aligned crops under `output_directory`."""

    output_directory: Path
    save_images: bool = True
    save_labels: bool = False
    save_crops: bool = False

    @property
    def needs_pixels(self) -> bool:
        """Whether `write_result` reads the source image."""
        return self.save_images or self.save_crops

    def write_result(self, detections: Detections, output_stem: str) -> None:
        """Write the files of one result, or raise ImageError.

        `output_stem` is their path in the output directory, without a suffix. An annotated video
        frame is not written here: VideoWriter writes it.
        """
        if detections.frame is not None:
            output_stem = os.path.join(output_stem, f"{detections.frame:06}")
        if self.save_labels:
            label_path = self.output_directory / "labels" / f"{output_stem}.txt"
            labels = format_yolo_labels(detections.to_annotations(), detections.size)
            try:
                label_path.parent.mkdir(parents=True, exist_ok=True)
                label_path.write_text(labels)
            except OSError as error:
                raise ImageError(f"{label_path}: cannot be written: {error.strerror}") from error
        if self.save_crops:
            for index, crop in enumerate(detections.crops()):
                write_image(self.output_directory / "crops" / f"{output_stem}_{index}.jpg", crop)
        if self.save_images and detections.frame is None:
            suffix = os.path.splitext(detections.source or "")[1]
            suffix = suffix if suffix.lower() in WRITABLE_IMAGE_SUFFIXES else ".jpg"
            detections.save(self.output_directory / f"{output_stem}{suffix}")
