from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from yoloface.cli import main
from yoloface.labels import load_dataset

from helpers import write_file
from label_helpers import (
    FACE_POINTS,
    format_coco,
    get_file_names,
    write_image,
    write_labeled_images,
)


def run_convert(data, output_format, output, *arguments):
    return main(["convert", "--data", data, "--to", output_format, "--output", output, *arguments])


def write_random_dataset(seed):
    rng = np.random.default_rng(seed)
    landmark_count = rng.choice([0, 1, 3, 5, 17])
    names = ["007", "no", "näive: face"][: rng.integers(1, 4)]
    for split in ("train", "val", "test"):
        for index in range(rng.integers(1, 4)):
            write_image(f"in/{split}/{index}/a.jpg", tuple(rng.integers(20, 900, 2).tolist()))
            lines = []
            for _ in range(rng.integers(5)):
                points = rng.uniform(0.01, 0.99, (landmark_count, 2))
                triples = np.column_stack([points, rng.integers(3, size=landmark_count)])
                values = [*rng.uniform(0.3, 0.7, 2), *rng.uniform(0.01, 0.6, 2), *triples.flat]
                lines.append(f"{rng.integers(-1, len(names))} {' '.join(map(str, values))}")
            write_file(f"in/{split}/{index}/a.txt", "\n".join(lines))
    splits = "train: train\nval: val\ntest: test\n"
    write_file("in/data.yaml", f"{splits}names: {names}\nkpt_shape: [{landmark_count}, 3]")


@pytest.mark.parametrize("seed", range(12))
def test_round_trip_preserves_a_random_dataset(seed):
    write_random_dataset(seed)
    expected = load_dataset("in", None)
    for source, output_format in (("in", "coco"), ("coco", "yolo")):
        assert run_convert(source, output_format, output_format) == 0
        actual = load_dataset(output_format, None)
        assert (actual.class_names, actual.flip_indices) == (
            expected.class_names,
            expected.flip_indices,
        )
        assert list(actual.splits) == ["train", "val", "test"]
        for split, table in actual.splits.items():
            # Names are made distinct, which may reorder the images.
            expected_table = expected.splits[split]
            order = {Path(table.get_image_path(i)).read_bytes(): i for i in range(len(table))}
            assert len(order) == len(expected_table)
            for index in range(len(expected_table)):
                content = Path(expected_table.get_image_path(index)).read_bytes()
                before, after = (
                    expected_table.get_annotations(index),
                    table.get_annotations(order[content]),
                )
                assert after.classes.tolist() == before.classes.tolist()
                np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)
                np.testing.assert_allclose(after.landmarks, before.landmarks, atol=1e-3)


def test_coco_output_opens_in_pycocotools_and_survives_a_tool_that_drops_flags():
    write_image("in/a.jpg")
    categories = [{"id": 1, "name": "face"}, {"id": 2, "name": "statue"}]
    write_file("in/c.json", format_coco(categories, (1, FACE_POINTS), 2))
    assert run_convert("in", "coco", "out", "--ignore-classes", "statue") == 0
    path = Path("out/annotations/person_keypoints_train.json")
    coco = COCO(path)
    face, region = coco.loadAnns(coco.getAnnIds())
    assert (face["bbox"], face["area"], face["num_keypoints"]) == ([20, 10, 40, 40], 1600, 5)
    assert face["keypoints"][:6] == [30, 20, 2, 50, 20, 2]
    assert (region["iscrowd"], coco.cats[region["category_id"]]["name"]) == (1, "__ignore__")

    Path("out/data.yaml").unlink()
    path.write_text(path.read_text().replace('"iscrowd": 1', '"iscrowd": 0'))
    dataset = load_dataset("out", None)
    assert dataset.class_names == ["face"]
    assert dataset.splits["train"].annotations.classes.tolist() == [0, -1]


def test_automatic_split_is_written_and_existing_output_is_not_overwritten(capsys):
    write_labeled_images("in", "in", range(20))
    assert run_convert("in", "yolo", "out") == 0
    expected = get_file_names(load_dataset("in").splits["val"])
    assert sorted(path.name for path in Path("out/images/val").iterdir()) == expected
    assert run_convert("in", "coco", "out") == 1
    assert "must be new or empty" in capsys.readouterr().err


def test_output_inside_the_scanned_directory_is_rejected(capsys):
    write_labeled_images("in", "in")
    assert run_convert("in", "coco", "in/coco") == 1
    assert "must be outside of" in capsys.readouterr().err
    assert not Path("in/coco").exists()
    assert run_convert("in", "coco", "in/runs/coco") == 0
