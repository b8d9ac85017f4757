"""Trains on synthetic datasets with other class and landmark counts. Fails below an AP50 of 90."""

import argparse
import tempfile
from pathlib import Path

import yoloface
from yoloface.data.synthetic import write_synthetic_dataset

MIN_AP50 = 90


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=2, help="per run")
    minutes = parser.parse_args().minutes
    aps = []
    with tempfile.TemporaryDirectory() as project:
        for class_count, landmark_count in ((3, 4), (1, 0)):
            data = write_synthetic_dataset(
                Path(project, f"data{class_count}"),
                class_count=class_count,
                landmark_count=landmark_count,
            )
            result = yoloface.train_model("quickstart", data=data, minutes=minutes, project=project)
            aps.append(result.metrics["ap50"])
            print(f"{class_count} classes, {landmark_count} landmarks: AP50 {aps[-1]:.1f}")
    return int(min(aps) < MIN_AP50)


if __name__ == "__main__":
    raise SystemExit(main())
