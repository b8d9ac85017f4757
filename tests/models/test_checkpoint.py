import errno
import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from yoloface import YolofaceError
from yoloface.config import load_table
from yoloface.models import Checkpoint, Network, load_checkpoint


@pytest.mark.parametrize(
    ("file_stem", "model_name"), [("yolov5n-0.5",) * 2, ("yolov5-blazeface", "blazeface")]
)
def test_upstream_weights_reproduce_upstream_outputs(
    reference_data_directory, file_stem, model_name
):
    directory = reference_data_directory / "reference" / "weights"
    expected = np.load(directory / f"{file_stem}_forward.npz")
    network = load_checkpoint(directory / f"{file_stem}.pt").network
    assert network.spec == load_table(model_name)
    for variant in (network, network.fuse_batch_norm()):
        for level_index, output in enumerate(variant(torch.tensor(expected["image"]) / 255)):
            np.testing.assert_allclose(output.detach(), expected[f"map{level_index}"], atol=1e-4)


@pytest.fixture
def checkpoint():
    return Checkpoint(Network(load_table("blazeface")), ["顔"], 320)


def test_checkpoint_is_plain_data_and_round_trips(checkpoint):
    checkpoint.save("a.pt")
    assert torch.load("a.pt", weights_only=True)["version"] == 1
    loaded = load_checkpoint("a.pt")
    assert loaded.metadata == checkpoint.metadata
    torch.testing.assert_close(loaded.network.state_dict(), checkpoint.network.state_dict())


def test_conf_thres_is_optional_and_reaches_the_metadata(checkpoint):
    replace(checkpoint, conf_thres=np.float32(0.25)).save("a.pt")
    assert load_checkpoint("a.pt").metadata.conf_thres == 0.25

    content = torch.load("a.pt")
    del content["conf_thres"]
    torch.save(content, "a.pt")
    assert load_checkpoint("a.pt").metadata.conf_thres is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"conf_thres": 40}, "got 40"), ({"class_names": ["a", "b"]}, r"\(1\), got \['a', 'b'\]")],
)
def test_inconsistent_checkpoint_is_rejected(checkpoint, changes, message):
    with pytest.raises(YolofaceError, match=message):
        replace(checkpoint, **changes)


def test_error_names_the_tensor_that_does_not_match_the_spec(checkpoint):
    checkpoint.save("a.pt")
    content = torch.load("a.pt")
    content["weights"]["model.0.bn.bias"] = torch.zeros(3)
    torch.save(content, "a.pt")
    with pytest.raises(YolofaceError, match=r"model.0.bn.bias, .* is \[24\], got \[3\]"):
        load_checkpoint("a.pt")


def test_full_disk_preserves_the_previous_checkpoint(checkpoint, monkeypatch):
    def write_partially(path, content):
        with open(path, "wb") as file:
            file.write(content[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    checkpoint.save(Path("a.pt"))
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(YolofaceError, match="a.pt: .*No space left"):
        checkpoint.save(Path("a.pt"))
    assert load_checkpoint("a.pt").class_names == ["顔"]
    assert os.listdir() == ["a.pt"]


class MkdirOnUnpickle:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize(
    ("write_invalid_file", "message"),
    [
        (lambda: torch.save({"model": MkdirOnUnpickle()}, "bad.pt"), r"references \w+.mkdir"),
        (lambda: Path("bad.pt").write_bytes(pickle.dumps(MkdirOnUnpickle())), "corrupt"),
        (lambda: Path("bad.pt").write_bytes(bytes(range(256))), "corrupt"),
        (lambda: torch.save({"weight": torch.zeros(2)}, "bad.pt"), "only a state_dict"),
        (lambda: torch.save({"model": {"weight": torch.zeros(2)}}, "bad.pt"), "only a state_dict"),
        (lambda: torch.save([1, 2], "bad.pt"), "not a yoloface"),
        (lambda: torch.save({"model": torch.nn.Conv2d(1, 1, 1)}, "bad.pt"), "not a yoloface"),
        (lambda: torch.save({"format": "yoloface", "version": 99}, "bad.pt"), "version 99"),
        (lambda: Path("bad.pt").write_text("<html>Not found</html>"), "HTML page"),
        (lambda: Path("bad.pt").touch(), "empty"),
    ],
)
def test_invalid_file_is_rejected_without_executing_code(write_invalid_file, message):
    write_invalid_file()
    with pytest.raises(YolofaceError, match=rf"^bad\.pt: .*{message}"):
        load_checkpoint("bad.pt")
    assert not Path("executed").exists()
