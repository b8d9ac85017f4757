"""CPU inference with ONNX Runtime."""

import functools
import json
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from yoloface.errors import YolofaceError
from yoloface.structures import Array, Channels, ModelMetadata, Size

# ONNX Runtime reads this variable when it is imported, so it cannot be set in a narrower scope.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

_MAX_THREADS_PER_IMAGE = 8


class OnnxBackend:
    """Runs a model that `inference.export` produced, given as a path or as its content."""

    batch_size = 1

    def __init__(self, model: Path | bytes) -> None:
        self._model = model.read_bytes() if isinstance(model, Path) else model
        self._sessions: dict[tuple[int, int], onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()
        model_name = model if isinstance(model, Path) else "the ONNX model"
        try:
            session = self._get_session(thread_count=1)
            properties = session.get_modelmeta().custom_metadata_map
            keys = properties.keys() & ModelMetadata.__annotations__
            self.metadata = ModelMetadata(**{key: json.loads(properties[key]) for key in keys})
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise YolofaceError(
                f"{model_name}: is not an ONNX model written by `yoloface export`"
            ) from error
        self._output_name = session.get_outputs()[0].name
        if self._output_name not in ("faces", "candidates", "detections"):
            raise YolofaceError(
                f"{model_name}: has raw head outputs; for detection, export it without --raw"
            )
        image_input = session.get_inputs()[0]
        self._has_float_input = image_input.type == "tensor(float)"
        height, width = image_input.shape[2:]
        self.fixed_size: Size | None = (width, height) if isinstance(width, int) else None

    def __reduce__(self) -> tuple[Callable[[bytes], OnnxBackend], tuple[bytes]]:
        return _restore_backend, (self._model,)

    def __call__(
        self, images: Sequence[Array], score_threshold: float, use_all_threads: bool
    ) -> list[Array]:
        """Return the candidate predictions [N,C] per image. See `Backend`."""
        # With several images, one thread per image is faster than several threads per image.
        session = self._get_session(
            min(os.process_cpu_count() or 1, _MAX_THREADS_PER_IMAGE) if use_all_threads else 1
        )
        return [self._run_session(session, image, score_threshold) for image in images]

    def _run_session(
        self, session: onnxruntime.InferenceSession, image: Array, score_threshold: float
    ) -> Array:
        batch = image[None] * np.float32(1 / 255) if self._has_float_input else image[None]
        if self._output_name == "candidates":
            threshold = np.array(score_threshold, np.float32)
            return session.run(None, {"images": batch, "score_threshold": threshold})[0]
        (output,) = session.run(None, {"images": batch})
        if self._output_name == "detections":
            return self._convert_detections(output, score_threshold)
        return output[0][output[0, :, Channels.OBJECTNESS] > score_threshold]

    def _convert_detections(self, detections: Array, score_threshold: float) -> Array:
        """Return the output [N,7+2K] of a model with NMS in its graph as predictions [N,C]."""
        if score_threshold < (self.metadata.conf_thres or 0):
            raise YolofaceError(
                f"the ONNX model was exported with --nms at conf_thres {self.metadata.conf_thres}, "
                f"but this run needs scores down to {score_threshold:g}; export it without --nms"
            )
        _, top_left, bottom_right, scores, classes, landmarks = np.hsplit(
            detections, [1, 3, 5, 6, 7]
        )
        centers, sizes = (top_left + bottom_right) / 2, bottom_right - top_left
        probabilities = classes == np.arange(len(self.metadata.names))
        return np.hstack([centers, sizes, scores, landmarks, probabilities])

    def _get_session(self, thread_count: int) -> onnxruntime.InferenceSession:
        # A forked process inherits a session, but not the threads of its pool.
        key = (os.getpid(), thread_count)
        with self._lock:
            if key not in self._sessions:
                self._sessions[key] = create_session(self._model, thread_count)
            return self._sessions[key]


@functools.lru_cache(maxsize=2)
def _restore_backend(model: bytes) -> OnnxBackend:
    """Return the backend of an unpickled model. A process pool pickles it again for each task."""
    return OnnxBackend(model)


def create_session(model: bytes, thread_count: int) -> onnxruntime.InferenceSession:
    """Return a CPU session for a serialized model, with `thread_count` intra-op threads."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    # ONNX Runtime would keep one memory plan per input shape, and images have many shapes.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
