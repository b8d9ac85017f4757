"""Times the parts of a validation during training, with and without the image cache."""

import argparse
import time
from collections.abc import Callable

import torch

from yoloface.evaluation import ValidationImageCache, evaluate_detector
from yoloface.evaluation.evaluator import ImageResult
from yoloface.inference import Detector
from yoloface.inference.backends.torch_backend import TorchBackend
from yoloface.labels import load_dataset
from yoloface.models import load_checkpoint
from yoloface.utils.devices import resolve_device

from benchmark_utils import print_table_header, print_table_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", default="bundled")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    table = load_dataset(args.data, ["val"]).splits["val"]
    checkpoint = load_checkpoint(args.weights)
    backend = TorchBackend(checkpoint, torch.device(resolve_device(args.device)))
    detector, cache = Detector(backend, checkpoint.image_size), ValidationImageCache(4e9)
    result = evaluate_detector(detector, table, image_cache=cache)  # also the warmup

    def match_all_images() -> None:
        for image_result in result.image_results:
            ImageResult.from_detections(image_result.detections, image_result.ground_truth)

    parts: dict[str, Callable[[], object]] = {
        "validation from files": lambda: evaluate_detector(detector, table),
        "validation from the cache": lambda: evaluate_detector(detector, table, image_cache=cache),
        "matching and NME alone": match_all_images,
        "metrics": result.compute_metrics,
    }
    print_table_header(f"{len(table):,} images", "ms per image", "CPU ms per image")
    for title, run_part in parts.items():
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        run_part()
        durations = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        print_table_row(title, *(f"{1e3 * seconds / len(table):.2f}" for seconds in durations))


if __name__ == "__main__":
    main()
