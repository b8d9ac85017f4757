import logging
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoloface.labels import LabelError, LabelTable, load_dataset
from yoloface.labels.split import select_validation_images
from yoloface.structures import Annotations

from helpers import write_file
from label_helpers import BOX_LINE, get_file_names, write_labeled_images

HASHES = st.lists(st.integers(0, 2**64 - 1), max_size=40)


def select_images(hashes, fraction, names=None):
    count = len(hashes)
    annotations = Annotations(np.ones((count, 4)), np.zeros(count, int), np.ones((count, 0, 2)))
    paths = np.array(names or [f"{index}.jpg" for index in range(count)], bytes)
    table = LabelTable(paths, np.ones((count, 2)), np.arange(count + 1), annotations, {})
    return select_validation_images(table, np.array(hashes, np.uint64), fraction)


@given(HASHES, HASHES, st.floats(0.01, 0.99))
def test_image_keeps_its_split_when_images_are_added(hashes, added_hashes, fraction):
    hashes = [0, 2**64 - 1, *hashes]  # one image that is naturally in each split
    val_mask = select_images(added_hashes + hashes, fraction)[len(added_hashes) :]
    assert val_mask.tolist() == select_images(hashes, fraction).tolist()


@given(HASHES.filter(lambda hashes: len(set(hashes)) > 1), st.floats(0.01, 0.99))
def test_both_splits_are_nonempty_and_identical_files_share_one(hashes, fraction):
    first, second = np.split(select_images(hashes * 2, fraction), 2)
    assert first.tolist() == second.tolist()
    assert 0 < first.sum() < len(hashes)


def test_augmented_roboflow_copies_share_a_split():
    names = [f"{index // 3}_jpg.rf.{index:x}.jpg" for index in range(300)]
    hashes = np.random.default_rng(0).integers(2**64, size=300, dtype=np.uint64)
    assert set(select_images(hashes, 0.3, names).reshape(-1, 3).sum(axis=1)) == {0, 3}


@pytest.mark.parametrize(("line", "fraction"), [("", 0.1), ("val: 0.3", 0.3)])
def test_split_follows_the_content_and_is_logged(line, fraction, caplog):
    write_labeled_images("images", "labels", range(200))
    path = write_file("d.yaml", f"train: images\n{line}")
    with caplog.at_level(logging.INFO, "yoloface"):
        train, val = map(get_file_names, load_dataset(path).splits.values())
    assert sorted(train + val) == sorted(f"{index}.jpg" for index in range(200))
    assert len(val) == pytest.approx(200 * fraction, rel=0.5)
    assert f"{len(val)} of the 200 training images" in caplog.text

    shutil.copy(f"images/{val[0]}", "images/copy.jpg")
    write_file("labels/copy.txt", BOX_LINE)
    assert get_file_names(load_dataset(path, ["val"]).splits["val"]) == [*val, "copy.jpg"]
    assert get_file_names(load_dataset(path, ["train"]).splits["train"]) == train


def test_one_image_cannot_be_split():
    write_labeled_images("set", "set", "a")
    assert list(load_dataset("set", None).splits) == ["train"]
    with pytest.raises(LabelError, match="needs two distinct annotated images"):
        load_dataset("set")
