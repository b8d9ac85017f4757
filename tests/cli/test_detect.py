import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import yoloface
from yoloface.cli import main
from yoloface.labels import load_dataset

from helpers import ROOT, STORED_CHECKPOINT, write_file
from video_helpers import decode_video, make_frames, serve_http, write_video


def run_detect(*arguments, expected_status=0):
    """Return the output directory and the parsed lines of its detections.jsonl."""
    flags = ["--weights", str(STORED_CHECKPOINT), "--conf-thres", "0.25"]
    assert main(["detect", *flags, "--source", *arguments]) == expected_status
    output_directory = max(Path("runs/detect").iterdir())
    lines = (output_directory / "detections.jsonl").read_text().splitlines()
    return output_directory, [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def most_detections(image_paths):
    return max(yoloface.load(STORED_CHECKPOINT, conf_thres=0.25)(image_paths), key=len)


@pytest.fixture
def input_image_paths(most_detections):
    paths = ["in/a.jpg", "in/a.png", "in/x/a.jpg", "in/y [1]/照片.JPG"]
    for path in paths:
        write_file(path, Path(most_detections.source).read_bytes())
    return paths


def test_output_mirrors_the_input_directory_without_name_collisions(
    input_image_paths, most_detections
):
    output_directory, lines = run_detect("in", "--save-txt", "--save-crop")
    assert [line["source"] for line in lines] == input_image_paths
    assert all(line["faces"] == most_detections.to_dict()["faces"] for line in lines)
    stems = ["a", "a_png", "x/a", "y [1]/照片"]
    for stem, path in zip(stems, input_image_paths, strict=True):
        assert (output_directory / f"{stem}{Path(path).suffix}").is_file()
        assert (output_directory / "labels" / f"{stem}.txt").is_file()
        assert cv2.imread(output_directory / "crops" / f"{stem}_0.jpg").shape == (112, 112, 3)


def test_globs_list_files_and_paths_each_write_a_new_run_directory(input_image_paths):
    write_file("list.txt", '\ufeffin\\a.jpg\r\n\r\n"in/x/a.jpg"\r\n')
    for source in (["in/**/*.jpg"], ["list.txt"], ["in/a.jpg", "in/x/a.jpg"]):
        assert [line["source"] for line in run_detect(*source)[1]] == ["in/a.jpg", "in/x/a.jpg"]
    assert len(list(Path("runs/detect").iterdir())) == 3
    assert len(run_detect(".")[1]) == len(input_image_paths)  # earlier outputs are excluded


def test_saved_labels_load_as_a_training_dataset(most_detections):
    write_file("set/images/a.jpg", Path(most_detections.source).read_bytes())
    output_directory, _ = run_detect("set/images", "--save-txt", "--no-images")
    assert not (output_directory / "a.jpg").exists()
    shutil.move(output_directory / "labels", "set")
    dataset = load_dataset(write_file("set/d.yaml", "train: images"), ["train"])
    annotations = dataset.splits["train"].get_annotations(0)
    np.testing.assert_allclose(annotations.boxes, most_detections.boxes, atol=0.01)
    np.testing.assert_allclose(annotations.landmarks, most_detections.landmarks, atol=0.01)


def test_mixed_directory_is_processed_to_the_end_and_each_failure_is_named_once(
    most_detections, caplog
):
    image, content = Image.open(most_detections.source), Path(most_detections.source).read_bytes()
    readable = {"a.jfif": content, "no_end_marker.jpg": content[:-2], "no_suffix": content}
    readable["a.HEIC"] = (ROOT / "tests/io/gradient_orientation_6.heic").read_bytes()
    unreadable = {
        "cut.jpg": content[:2000],
        "empty.png": "",
        "b.jxl": "?",
        "b.cr2": "?",
        "b.mp4": "?",
    }
    for name, data in (readable | unreadable | {"notes.md": "BMW", "a.txt": ""}).items():
        write_file(f"in/{name}", data)
    image.save("in/a.avif")
    image.save("in/a.gif")
    image.save("in/short_exif.jpg", exif=b"Exif\0\0MM\0*\0")
    video = Path(write_video("in/cut.avi", make_frames(20), "mjpeg"))
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    write_video("in/whole.ts", make_frames(2))

    output_directory, lines = run_detect("in", "--save-img", expected_status=1)
    processed = {*readable, "a.avif", "a.gif", "short_exif.jpg", "cut.avi", "whole.ts"}
    assert {line["source"] for line in lines} == {f"in/{name}" for name in processed}
    assert len(list(output_directory.iterdir())) == len(processed) + 1
    named = sorted(re.findall(r"\bin/(\S+):", caplog.text))
    assert named == sorted([*unreadable, "cut.avi"])


def test_failed_image_write_is_named_and_the_run_continues(most_detections, caplog):
    long_name = "a" * 251  # fits as a.jpg, but not as the crop a_0.jpg
    for name in (long_name, "b"):
        write_file(f"in/{name}.jpg", Path(most_detections.source).read_bytes())
    output_directory, lines = run_detect("in", "--save-crop", expected_status=1)
    assert len(lines) == 2
    assert f"{long_name}_0.jpg: cannot be written" in caplog.text
    assert (output_directory / "crops/b_0.jpg").is_file()


def test_video_writes_an_annotated_video_and_one_line_per_frame(most_detections):
    frames = [most_detections.image * np.uint8(index % 2) for index in range(20)]
    output_directory, lines = run_detect(
        write_video("clip.avi", frames, "mjpeg", 12.5), "--save-txt"
    )
    assert [(line["frame"], line["time"], bool(line["faces"])) for line in lines] == [
        (index, index / 12.5, index % 2 == 1) for index in range(20)
    ]
    assert (output_directory / "labels/clip/000019.txt").read_text()
    video = cv2.VideoCapture(output_directory / "clip.mp4")
    assert (video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)) == (12.5, 20)
    output = decode_video(output_directory / "clip.mp4")[1].to_ndarray(format="rgb24").astype(int)
    drawn_mask = (most_detections.draw() != frames[1]).any(axis=2)
    assert abs(output - frames[1])[drawn_mask].mean() > 3 * abs(output - frames[1]).mean()


def test_camera_is_recorded_until_it_fails(most_detections, monkeypatch, caplog):
    write_video("clip.avi", [most_detections.image] * 10, "mjpeg")
    open_capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: open_capture({0: "clip.avi"}[index]))
    output_directory, lines = run_detect("0", expected_status=1)
    assert (lines[-1]["source"], lines[-1]["frame"]) == ("camera 0", 9)
    assert len(lines[-1]["faces"]) == len(most_detections)
    assert len(decode_video(output_directory / "camera0.mp4")) == len(lines)
    assert "camera 0: stopped after 10 frames" in caplog.text


def test_stream_url_is_read_but_a_url_in_a_list_file_is_not(most_detections, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    content = Path(write_video("a.ts", [most_detections.image] * 10)).read_bytes()
    with serve_http(lambda file: file.write(content)) as (url, requested_paths):
        assert run_detect(str(write_file("list.txt", f"{url}/a.ts")), expected_status=1)[1] == []
        assert requested_paths == []
        output_directory, lines = run_detect(f"{url}/a.ts?token=secret")
    assert (lines[-1]["source"], lines[-1]["frame"]) == (f"{url}/a.ts", 9)
    assert lines[-1]["faces"]
    assert len(decode_video(output_directory / "stream.mp4")) == len(lines)


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_stop_signal_leaves_a_playable_video_with_one_line_per_frame(
    stop_signal, monkeypatch, request
):
    # A background job starts with SIGINT ignored, which `detect` would respect.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    draw, handler = yoloface.Detections.draw, signal.getsignal(stop_signal)

    def draw_and_signal(detections):
        if detections.frame in (10, 11):
            signal.raise_signal(stop_signal)
        return draw(detections)

    monkeypatch.setattr(yoloface.Detections, "draw", draw_and_signal)
    path = write_video("clip.mp4", make_frames(100), audio_codec="aac")
    output_directory, lines = run_detect(path, expected_status=128 + stop_signal)
    assert 10 < len(decode_video(output_directory / "clip.mp4")) == len(lines) < 100
    assert signal.getsignal(stop_signal) == handler


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", "missing"], "missing: no image or video"),
        (["--weights", "missing.pt"], "missing.pt: no such file"),
        (["--weights", "in/a.jpg"], "in/a.jpg: "),
        (["--conf-thres", "40"], "conf_thres must be in [0, 1], got 40.0"),
        (
            ["--source", "ftp://user:secret@127.0.0.1/a.mp4"],
            "ftp://127.0.0.1/a.mp4: the URL scheme",
        ),
        (["--device", "tpu"], "tpu"),
    ],
)
def test_invalid_argument_prints_one_message_and_creates_no_directory(
    input_image_paths, capsys, flags, message
):
    assert main(["detect", "--source", "in", "--weights", str(STORED_CHECKPOINT), *flags]) == 1
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_cpu_detection_of_a_jpeg_imports_no_heavy_library(most_detections):
    yoloface.load(STORED_CHECKPOINT, device="cpu")  # fills the conversion cache
    flags = ["--source", most_detections.source, "--weights", STORED_CHECKPOINT, "--device", "cpu"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "detect.py", *flags],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not {"torch", "pydantic", "scipy", "av", "pi_heif"} & imported


def test_search_recognizes_images_and_videos_with_unknown_suffixes():
    frames = make_frames(4)
    Path("in").mkdir()
    Image.fromarray(frames[0]).save("in/bitmap", "BMP")
    formats = {"a.mp4": "a", "a.mkv": "b.part", "a.mpg": "c.MOD", "a.m2ts": "d.TOD", "a.ts": "e"}
    for name, new_name in formats.items():
        codec = "mpeg2video" if name == "a.mpg" else "libx264"
        Path(write_video(name, frames, codec)).rename(f"in/{new_name}")
    shutil.copy("in/a", "in/audio.m4a")
    write_file("in/go.mod", "G" * 2000)
    write_file("in/notes", "BMW and other cars")
    _, lines = run_detect("in", "--no-images")
    assert {Path(line["source"]).name for line in lines} == {"bitmap", *formats.values()}


def test_extracted_frames_and_earlier_crops_overwrite_no_output(most_detections):
    for path in ("in/a.jpg", "in/clip/000000.jpg", "in/crops/a_0.jpg"):
        write_file(path, Path(most_detections.source).read_bytes())
    write_video("in/clip.mp4", [most_detections.image] * 2)
    output_directory, lines = run_detect("in", "--save-txt", "--save-crop")
    assert len(list(output_directory.rglob("*.txt"))) == len(lines) == 5
    face_count = sum(len(line["faces"]) for line in lines)
    assert len(list(output_directory.rglob("*.jpg"))) == face_count + 3


def test_unreadable_directory_is_named_and_the_run_continues(
    input_image_paths, monkeypatch, caplog
):
    scan_directory = os.scandir

    def deny_subdirectory(path):  # permissions do not restrict root
        if path == "in/x":
            raise PermissionError(13, "Permission denied", path)
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", deny_subdirectory)
    assert len(run_detect("in", expected_status=1)[1]) == len(input_image_paths) - 1
    assert caplog.text.count("in/x: cannot be read: Permission denied") == 1


def test_url_in_a_list_file_is_named_without_its_credentials(input_image_paths, caplog):
    with serve_http(lambda file: None) as (url, requested_paths):
        write_file("list.txt", url.replace("//", "//user:secret@") + "/a.mp4?key=secret\nin/a.jpg")
        output_directory, lines = run_detect("list.txt", expected_status=1)
    assert len(lines) == 1 and (output_directory / "a.jpg").is_file() and not requested_paths
    assert f"{url}/a.mp4: a URL in list.txt" in caplog.text and "secret" not in caplog.text
