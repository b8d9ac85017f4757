"""The Detector, which serves detect.py, validation, WIDER evaluation and the Python API."""

import itertools
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np
from PIL import Image

from yoloface.errors import ImageError, YolofaceError
from yoloface.inference.augment import (
    VIEW_THRESHOLD_FACTOR,
    ImageView,
    make_augmented_views,
    merge_view_predictions,
)
from yoloface.inference.backends import Backend
from yoloface.inference.detections import Detections
from yoloface.inference.letterbox import MAX_INPUT_PIXELS, Letterbox
from yoloface.inference.sources import find_sources
from yoloface.io.images import DecodedImage, convert_array_to_rgb, convert_pil_to_rgb, read_image
from yoloface.io.video import DEFAULT_TIMEOUT_SECONDS, VideoFrame
from yoloface.ops.boxes import convert_cxcywh_to_xyxy
from yoloface.ops.images import get_image_size
from yoloface.ops.nms import apply_nms
from yoloface.structures import Array, ModelMetadata, Size
from yoloface.utils.concurrency import map_in_threads

if TYPE_CHECKING:
    from yoloface.io.video_reader import VideoReader

ImageLike = str | os.PathLike[str] | Image.Image | Array | DecodedImage
StreamSource = ImageLike | int | Iterable[ImageLike]

DEFAULT_SCORE_THRESHOLD = 0.55  # for a model that stores no threshold of its own
DEFAULT_IOU_THRESHOLD = 0.5
EVALUATION_SCORE_THRESHOLD = 0.02  # the lowest score that counts toward AP


def get_worker_count() -> int:
    """Return the number of threads that process images concurrently: one per core, up to 16."""
    return min(os.process_cpu_count() or 1, 16)


def resolve_thresholds(
    metadata: ModelMetadata, conf_thres: float | None, iou_thres: float | None
) -> tuple[float, float]:
    """Return the validated score and IoU thresholds, with the model's default in place of None."""
    if conf_thres is None:
        conf_thres = DEFAULT_SCORE_THRESHOLD if metadata.conf_thres is None else metadata.conf_thres
    if iou_thres is None:
        iou_thres = DEFAULT_IOU_THRESHOLD
    for name, value in (("conf_thres", conf_thres), ("iou_thres", iou_thres)):
        if not 0 <= value <= 1:
            raise YolofaceError(f"{name} must be in [0, 1], got {value}")
    return float(conf_thres), float(iou_thres)


class _PreprocessedImage(NamedTuple):
    views: list[ImageView]  # the first is the unaugmented image
    source: str | None
    pixels: Array | None


@dataclass(frozen=True)
class Detector:
    """Detects faces. Create one with `yoloface.load`, which describes the attributes.

    It is immutable, so threads can share it, and it can be pickled for a process pool.
    """

    backend: Backend
    img_size: int
    # None selects the model's default, which __post_init__ stores.
    conf_thres: float = None  # type: ignore[assignment]
    iou_thres: float = None  # type: ignore[assignment]
    pad_to: int = 1  # inputs are padded to a multiple of this and of the largest stride
    augment: bool = False

    def __post_init__(self) -> None:
        thresholds = resolve_thresholds(self.backend.metadata, self.conf_thres, self.iou_thres)
        object.__setattr__(self, "conf_thres", thresholds[0])
        object.__setattr__(self, "iou_thres", thresholds[1])
        if self.img_size and not 32 <= self.img_size <= 16384:
            raise YolofaceError(
                "img_size must be in [32, 16384], or 0 to keep each image's size, "
                f"got {self.img_size}"
            )

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        images: ImageLike,
        *,
        bgr: bool = False,
        conf_thres: float | None = None,
        iou_thres: float | None = None,
    ) -> Detections: ...
    @overload
    def __call__(
        self,
        images: Sequence[ImageLike],
        *,
        bgr: bool = False,
        conf_thres: float | None = None,
        iou_thres: float | None = None,
    ) -> list[Detections]: ...
    def __call__(
        self,
        images: ImageLike | Sequence[ImageLike],
        *,
        bgr: bool = False,
        conf_thres: float | None = None,
        iou_thres: float | None = None,
    ) -> Detections | list[Detections]:
        """Return the Detections of one image, or a list of Detections for a list of images.

        An image is a path, a PIL image or an RGB array [H,W,3] (BGR if `bgr` is true).
        `conf_thres` and `iou_thres` override the detector's thresholds for this call.
        """
        detector = self._override_thresholds(conf_thres, iou_thres)
        if (isinstance(images, list | tuple) and not isinstance(images, DecodedImage)) or (
            isinstance(images, np.ndarray) and images.ndim == 4
        ):
            return list(detector.stream(images, bgr=bgr))
        preprocessed = detector._preprocess_image(images, bgr, keep_pixels=False)
        return detector._detect_batch([preprocessed], use_all_threads=True)[0]

    def stream(
        self,
        images: StreamSource,
        *,
        bgr: bool = False,
        conf_thres: float | None = None,
        iou_thres: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Iterator[Detections]:
        """Yield the Detections of each image or frame, using all cores and constant memory.

        Args:
            images: An iterable of images, or one value of `--source`: an image, a video, a
                directory, a glob, a list file, a stream URL or a camera index.
            timeout: The number of seconds to wait for the server of a stream URL.

        Raises:
            ImageError: At an unreadable image, or after the last frame of a damaged video.
        """
        for result in self.attempt(
            images, bgr=bgr, conf_thres=conf_thres, iou_thres=iou_thres, timeout=timeout
        ):
            if isinstance(result, ImageError):
                raise result
            yield result

    def attempt(
        self,
        images: StreamSource,
        *,
        bgr: bool = False,
        conf_thres: float | None = None,
        iou_thres: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        keep_pixels: bool = False,
    ) -> Iterator[Detections | ImageError]:
        """Like `stream`, but yield each ImageError and continue.

        `keep_pixels` stores decoded files in the results, so that drawing does not read them again.
        """
        detector = self._override_thresholds(conf_thres, iou_thres)
        # One image is also iterable: by row, or by field for a DecodedImage.
        if isinstance(images, Image.Image | DecodedImage) or (
            isinstance(images, np.ndarray) and images.dtype.kind in "uif" and images.ndim < 4
        ):
            images = [images]
        if not isinstance(images, str | os.PathLike | int):
            yield from detector._detect_images(images, bgr, keep_pixels)
            return
        pattern = str(images) if isinstance(images, int) else os.fspath(images)
        sources, search_errors = find_sources([pattern])
        yield from search_errors
        image_paths = (str(source.location) for source in sources if not source.is_video)
        yield from detector._detect_images(image_paths, bgr, keep_pixels)
        for source in (source for source in sources if source.is_video):
            try:
                with source.open_video(timeout) as reader:
                    yield from (detections for _, detections in detector.detect_frames(reader))
            except ImageError as error:
                yield error

    def detect_frames(self, reader: VideoReader) -> Iterator[tuple[VideoFrame, Detections]]:
        """Yield each frame of an open video with its Detections."""
        pending_frames: deque[VideoFrame] = deque()

        def iter_images() -> Iterator[Array]:
            for frame in reader:
                pending_frames.append(frame)
                yield frame.image

        # Reading ahead would delay the results of a live source by several frames.
        for detections in (
            map(self, iter_images()) if reader.is_live else self.stream(iter_images())
        ):
            frame = pending_frames.popleft()
            index, time = frame.frame_index, float(frame.time)
            yield frame, replace(detections, source=reader.name, frame=index, time=time)

    def with_evaluation_thresholds(self, pad_to: int) -> Detector:
        """Return a copy with the thresholds at which AP is measured, and the given padding."""
        return replace(
            self,
            conf_thres=EVALUATION_SCORE_THRESHOLD,
            iou_thres=DEFAULT_IOU_THRESHOLD,
            pad_to=pad_to,
        )

    def _override_thresholds(self, conf_thres: float | None, iou_thres: float | None) -> Detector:
        return replace(
            self,
            conf_thres=self.conf_thres if conf_thres is None else conf_thres,
            iou_thres=self.iou_thres if iou_thres is None else iou_thres,
        )

    def _detect_images(
        self, images: Iterable[ImageLike], bgr: bool, keep_pixels: bool
    ) -> Iterator[Detections | ImageError]:
        """Yield one result per image. Worker threads also run a backend that does not batch."""
        worker_count, batch_size = get_worker_count(), self.backend.batch_size

        def process_image(image: ImageLike) -> _PreprocessedImage | Detections | ImageError:
            try:
                preprocessed = self._preprocess_image(image, bgr, keep_pixels)
            except ImageError as error:
                return error
            if batch_size > 1:
                return preprocessed
            return self._detect_batch([preprocessed], use_all_threads=False)[0]

        buffer_size = max(3 * worker_count, batch_size)
        items = map_in_threads(process_image, images, worker_count, buffer_size)
        for batch in itertools.batched(items, batch_size, strict=False):
            inputs = [item for item in batch if isinstance(item, _PreprocessedImage)]
            results = iter(self._detect_batch(inputs, use_all_threads=True) if inputs else ())
            for item in batch:
                yield next(results) if isinstance(item, _PreprocessedImage) else item

    def _preprocess_image(self, image: object, bgr: bool, keep_pixels: bool) -> _PreprocessedImage:
        source = None
        if isinstance(image, str | os.PathLike):
            source = os.fspath(image)
            long_side = max(self.backend.fixed_size or [self.img_size])
            pixels, size = read_image(source, long_side, fast=not self.augment)
        elif isinstance(image, DecodedImage):
            pixels, size, source = image
        elif isinstance(image, np.ndarray):
            pixels = convert_array_to_rgb(image, bgr)
            size = get_image_size(pixels)
        elif isinstance(image, Image.Image):
            pixels = convert_pil_to_rgb(image)
            size = get_image_size(pixels)
        else:
            raise ImageError(f"an image must be a path, a PIL image or an array, got {type(image)}")

        letterbox = self._create_letterbox(size, source)
        views = [ImageView(letterbox.transform_image(pixels), letterbox)]
        if self.augment:
            multiple = None if self.backend.fixed_size else self._padding_multiple
            views += make_augmented_views(pixels, views[0], multiple, self.backend.metadata)
        should_keep = source is None or (keep_pixels and get_image_size(pixels) == size)
        return _PreprocessedImage(views, source, pixels if should_keep else None)

    @property
    def _padding_multiple(self) -> int:
        return max(self.pad_to, *self.backend.metadata.strides)

    def _create_letterbox(self, size: Size, source: str | None) -> Letterbox:
        if self.backend.fixed_size:
            return Letterbox.from_fixed_size(size, self.backend.fixed_size)
        letterbox = Letterbox.from_long_side(size, self.img_size, self._padding_multiple)
        if math.prod(letterbox.resized_size) > MAX_INPUT_PIXELS:
            width, height = letterbox.resized_size
            raise ImageError(
                f"{source or 'image'}: the network input of {width}x{height} exceeds "
                f"{MAX_INPUT_PIXELS // 10**6} megapixels; set a smaller img_size"
            )
        return letterbox

    def _detect_batch(
        self, images: Sequence[_PreprocessedImage], use_all_threads: bool
    ) -> list[Detections]:
        inputs = [view.chw_image for image in images for view in image.views]
        threshold = self.conf_thres * (VIEW_THRESHOLD_FACTOR if self.augment else 1)
        predictions = iter(self.backend(inputs, threshold, use_all_threads))
        return [
            self._postprocess_predictions(image, [next(predictions) for _ in image.views])
            for image in images
        ]

    def _postprocess_predictions(
        self, image: _PreprocessedImage, view_predictions: list[Array]
    ) -> Detections:
        metadata, letterbox = self.backend.metadata, image.views[0].letterbox
        channels, predictions = metadata.channels, view_predictions[0]
        if self.augment:
            predictions = merge_view_predictions(
                image.views, view_predictions, channels, self.conf_thres, self.iou_thres
            )
        predictions, scores, classes = apply_nms(
            predictions, channels, self.conf_thres, self.iou_thres
        )
        boxes = convert_cxcywh_to_xyxy(
            predictions[:, channels.CENTER], predictions[:, channels.SIZE]
        )
        points = np.concatenate([boxes, predictions[:, channels.landmarks]], axis=1)
        points = letterbox.restore_points(points.reshape(-1, 2 + channels.landmark_count, 2))
        # Not one nested expression, on whose overloads mypy does not terminate.
        corners: Array = np.maximum(points[:, :2], 0)
        corners = np.minimum(corners, np.array(letterbox.source_size, np.float32))
        # A box that lies entirely in the padding is empty after clipping.
        valid_mask = (corners[:, 1] > corners[:, 0]).all(axis=1)
        return Detections(
            boxes=corners[valid_mask].reshape(-1, 4),
            scores=scores[valid_mask],
            classes=classes[valid_mask],
            landmarks=points[valid_mask, 2:],
            size=letterbox.source_size,
            names=metadata.names,
            source=image.source,
            pixels=image.pixels,
        )
