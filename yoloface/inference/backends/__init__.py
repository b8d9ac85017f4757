"""The interface between a Detector and the runtime that executes its network."""

from collections.abc import Sequence
from typing import Protocol

from yoloface.structures import Array, ModelMetadata, Size


class Backend(Protocol):
    """Runs a network and decodes its predictions.

    Attributes:
        metadata: The class names, landmark names, strides and anchors of the model.
        fixed_size: The only input (width, height) that the model accepts, or None for any size.
        batch_size: The preferred number of images per call. If it is 1, the Detector calls the
            backend from several threads concurrently.
    """

    metadata: ModelMetadata
    fixed_size: Size | None
    batch_size: int

    def __call__(
        self, images: Sequence[Array], score_threshold: float, use_all_threads: bool
    ) -> list[Array]:
        """Return decoded predictions [N,C] per image, which include all above the threshold.

        Args:
            images: Letterboxed uint8 RGB images, each [3,H,W].
            score_threshold: Predictions with an objectness up to this value can be omitted.
            use_all_threads: True if no other call is in progress, so this one may use every core.
        """
        ...
