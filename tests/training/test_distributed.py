"""Training under torchrun."""

import csv
import os
import socket
from pathlib import Path

import pytest
import torch

from yoloface import YolofaceError, evaluate_model, train_model
from yoloface.config.loader import dump_config

from helpers import write_file

# train.py, which saves each rank's image paths and weights. Rank 1 loses its targets in odd steps.
INSTRUMENTED_TRAIN_SCRIPT = """
import os, sys, torch
from yoloface.cli import main
from yoloface.training.train_step import TrainStep

run_step, image_paths, rank = TrainStep.run_step, [], os.environ["RANK"]

def run_recorded_step(self, batches, *factors):
    if rank == "1" and self.global_step % 2:
        batches = [batch._replace(targets=batch.targets[:0]) for batch in batches]
    metrics = run_step(self, batches, *factors)
    image_paths.extend(path for batch in batches for path in batch.image_paths.splitlines())
    torch.save([image_paths, list(self.network.parameters())], f"rank{rank}.pt")
    return metrics

TrainStep.run_step = run_recorded_step
sys.exit(main(["train", *sys.argv[1:]]))
"""


def test_two_processes_split_the_images_and_keep_identical_weights(
    make_config, run_python, small_dataset_path, checkpoint_path
):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    config = make_config(f"weights={checkpoint_path}", "train.accumulate_to=8", "augment.mosaic=0")
    write_file("config.yaml", dump_config(config))
    script = write_file("script.py", INSTRUMENTED_TRAIN_SCRIPT)
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port"
    process = run_python(
        *torchrun.split(), port, script, "--cfg", "config.yaml", GLOO_SOCKET_IFNAME="lo"
    )
    assert process.returncode == 0, process.stderr

    (paths0, weights0), (paths1, weights1) = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(weights0, weights1, rtol=0, atol=0)
    train_paths = [str(path) for path in small_dataset_path.parent.glob("images/train/*")]
    assert sorted(paths0 + paths1) == sorted(2 * train_paths)
    assert os.listdir("runs/train") == ["exp"]
    assert len(list(Path("runs/train/exp").glob("events.*"))) == 1

    expected = evaluate_model("runs/train/exp/weights/last.pt", data=small_dataset_path)["ap50"]
    with open("runs/train/exp/results.csv") as file:
        actual = float(list(csv.DictReader(file))[-1]["val/ap50"])
    assert actual == pytest.approx(expected, abs=0.05)
    assert expected > 10


def test_device_list_starts_torchrun(make_config, run_python):
    write_file("config.yaml", dump_config(make_config()))
    arguments = "-m yoloface train --cfg config.yaml --device cpu,cpu"
    process = run_python(*arguments.split(), GLOO_SOCKET_IFNAME="lo")
    assert process.returncode == 0, process.stderr
    assert "in 2 processes" in process.stderr
    assert process.stderr.count("Done.") == 1


@pytest.mark.parametrize(
    ("device", "message"),
    [("cpu,cpu", "torchrun --nproc-per-node 2"), ([98, 99], "device '98' is not available")],
)
def test_device_list_in_the_api_names_the_remedy(make_config, device, message):
    with pytest.raises(YolofaceError, match=message):
        train_model(make_config(), device=device)
