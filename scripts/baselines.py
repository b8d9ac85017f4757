"""Baseline detectors, each a function from an image path to predictions [N, 5].

The columns are left, top, width, height and score. All baselines resize the long side to 640, pad
to a multiple of 32 and apply NMS at IoU 0.5.

As a program, it is their counterpart of `detect.py --no-images`: it processes a directory with one
single-threaded detector per core, and writes `detections.jsonl`.
"""

import argparse
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

DetectFunction = Callable[[Path], np.ndarray]

LONG_SIDE = 640
IOU_THRESHOLD = 0.5


def _read_input(path: Path, pad_value: int = 0) -> tuple[np.ndarray, float]:
    """Return the padded BGR input and its scale relative to the file."""
    if os.environ.get("BASELINE_DECODER") == "simplejpeg":  # the decoder and flags of yoloface
        import simplejpeg

        image = simplejpeg.decode_jpeg(path.read_bytes(), "BGR", fastdct=True, fastupsample=True)
    else:
        image = cv2.imread(str(path))
    scale = LONG_SIDE / max(image.shape[:2])
    image = cv2.resize(image, None, fx=scale, fy=scale)
    bottom, right = (-length % 32 for length in image.shape[:2])
    padded = cv2.copyMakeBorder(
        image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=[pad_value] * 3
    )
    return padded, scale


def build_yunet(model_directory: Path, score_threshold: float, thread_count: int) -> DetectFunction:
    """Return OpenCV's YuNet. It uses OpenCV's thread count, not `thread_count`."""
    model_path = str(model_directory / "face_detection_yunet_2023mar.onnx")
    input_size = (LONG_SIDE, LONG_SIDE)
    detector = cv2.FaceDetectorYN.create(model_path, "", input_size, score_threshold, IOU_THRESHOLD)

    def detect_faces(path: Path) -> np.ndarray:
        image, scale = _read_input(path)
        detector.setInputSize(image.shape[1::-1])
        faces = detector.detect(image)[1]
        if faces is None:
            return np.empty((0, 5))
        return np.column_stack([faces[:, :4] / scale, faces[:, -1]])

    return detect_faces


def build_scrfd(model_directory: Path, score_threshold: float, thread_count: int) -> DetectFunction:
    """Return SCRFD-500M on ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3
    session = onnxruntime.InferenceSession(model_directory / "scrfd_500m_bnkps.onnx", options)
    input_name = session.get_inputs()[0].name

    def detect_faces(path: Path) -> np.ndarray:
        image, scale = _read_input(path)
        blob = cv2.dnn.blobFromImage(image, 1 / 128, mean=[127.5] * 3, swapRB=True)
        outputs, levels = session.run(None, {input_name: blob}), []
        for stride, scores, distances in zip((8, 16, 32), outputs, outputs[3:], strict=False):
            indices = np.flatnonzero(scores.ravel() > score_threshold)
            cells = np.stack(np.divmod(indices // 2, image.shape[1] // stride)[::-1], axis=1)
            left_top, right_bottom = np.split(distances.reshape(-1, 4)[indices], 2, axis=1)
            boxes = np.hstack([cells - left_top, left_top + right_bottom]) * stride / scale
            levels.append(np.column_stack([boxes, scores.ravel()[indices]]))
        rows = np.concatenate(levels)
        keep_indices = cv2.dnn.NMSBoxes(rows[:, :4], rows[:, 4], score_threshold, IOU_THRESHOLD)
        return rows[np.asarray(keep_indices, int)]

    return detect_faces


def build_eager_baseline(
    weights: Path, score_threshold: float, thread_count: int
) -> DetectFunction:
    """Return upstream's approach: eager torch, one image at a time, decoding every anchor."""
    import torch
    from torchvision.ops import box_convert, nms

    from yoloface.models import load_checkpoint

    torch.set_num_threads(thread_count)
    network = load_checkpoint(weights).network.fuse_batch_norm()

    @torch.no_grad()
    def detect_faces(path: Path) -> np.ndarray:
        image, scale = _read_input(path, pad_value=114)
        chw_image = np.ascontiguousarray(image[..., ::-1].transpose(2, 0, 1))
        rows = network.coder(network(torch.from_numpy(chw_image)[None] / 255))[0]
        rows = rows[rows[:, 4] > score_threshold]
        rows = rows[nms(box_convert(rows[:, :4], "cxcywh", "xyxy"), rows[:, 4], IOU_THRESHOLD)]
        return np.column_stack([box_convert(rows[:, :4], "cxcywh", "xywh") / scale, rows[:, 4]])

    return detect_faces


BASELINES = {
    "YuNet": (build_yunet, "peers"),
    "SCRFD-500M": (build_scrfd, "peers"),
    "eager torch": (build_eager_baseline, "weights/yolov5n-0.5.pt"),
}


def build_baseline(
    name: str, reference_directory: Path, score_threshold: float, thread_count: int
) -> DetectFunction:
    """Return the baseline `name`, whose model files are in `reference_directory`."""
    build, model_path = BASELINES[name]
    cv2.setNumThreads(thread_count)
    return build(reference_directory / model_path, score_threshold, thread_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BASELINES)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--source", type=Path, required=True, help="a directory of JPEG files")
    parser.add_argument("--conf-thres", type=float, required=True)
    parser.add_argument("--project", type=Path, required=True)
    args = parser.parse_args()
    worker = threading.local()

    def init_worker() -> None:
        worker.detect_faces = build_baseline(args.name, args.reference, args.conf_thres, 1)

    def format_line(path: Path) -> str:
        rows = worker.detect_faces(path).astype(float)
        rows[:, 2:4] += rows[:, :2]
        faces = [{"box": row[:4], "score": row[4]} for row in rows.round(4).tolist()]
        return json.dumps({"source": str(path), "faces": faces}) + "\n"

    (args.project / "exp").mkdir(parents=True)
    with (
        ThreadPoolExecutor(os.process_cpu_count(), initializer=init_worker) as pool,
        open(args.project / "exp/detections.jsonl", "w") as file,
    ):
        file.writelines(pool.map(format_line, sorted(args.source.rglob("*.jpg"))))


if __name__ == "__main__":
    main()
