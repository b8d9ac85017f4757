import shutil
from pathlib import Path

import pytest

import yoloface
from yoloface.evaluation import ValidationImageCache, evaluate_detector
from yoloface.labels import load_dataset

from helpers import write_file


@pytest.fixture
def label_table(synthetic_dataset_path):
    for directory in ("images", "labels"):
        shutil.copytree(synthetic_dataset_path.parent / directory / "val", Path(directory))
    return load_dataset(write_file("data.yaml", "val: images"), ["val"]).splits["val"]


@pytest.mark.parametrize("image_size", [0, 100, 320])
def test_cached_images_give_identical_metrics_without_the_files(
    checkpoint_path, label_table, image_size
):
    detector = yoloface.load(checkpoint_path, img_size=image_size, device="cpu")
    expected = evaluate_detector(detector, label_table).compute_metrics()
    assert expected["ap50"] > 0
    cache = ValidationImageCache(max_bytes=1e9)
    assert evaluate_detector(detector, label_table, image_cache=cache).compute_metrics() == expected
    shutil.rmtree("images")
    assert evaluate_detector(detector, label_table, image_cache=cache).compute_metrics() == expected


def test_cache_stays_within_its_limit_and_yields_every_image(image_paths):
    image_bytes = 64 * 48 * 3
    cache, paths = ValidationImageCache(max_bytes=2.5 * image_bytes), list(map(str, image_paths))
    for _ in range(2):
        assert [image.path for image in cache.iter_images(paths, 64)] == paths
        assert cache.stored_bytes == 2 * image_bytes
