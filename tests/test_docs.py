"""Runs the documentation. Code blocks marked `bash` or `python` are run; `shell` blocks are not."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from yoloface.cli import main
from yoloface.config import load_config
from yoloface.config.search_space import load_search_space

from helpers import ROOT, write_file

PAGES = [*ROOT.glob("*.md"), ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, *languages):
    """Return the (language, code) of each block of `page` in one of `languages`."""
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def run_command(line):
    """Run one shell line. yoloface commands run in this process, with one epoch and one trial."""
    tokens = shlex.split(line, comments=True)
    if not tokens:
        return
    if tokens[0] == "python":
        tokens = ["yoloface", Path(tokens[1]).stem, *tokens[2:]]
    if tokens[0] != "yoloface":
        subprocess.run(line, shell=True, check=True)
        return
    if tokens[1] in ("train", "tune") and "--resume" not in tokens:
        tokens = shlex.split(re.sub(r"--(epochs|minutes|trials) [\d.]+", "", shlex.join(tokens)))
        tokens += ["--epochs", "1", *(["--trials", "1"] if tokens[1] == "tune" else [])]
    assert main(tokens[1:]) == 0, line


@pytest.fixture
def example_files(synthetic_dataset_path, image_paths):
    """The files that the pages assume: an image, an image directory and a small dataset."""
    shutil.copy(image_paths[0], "photo.jpg")
    shutil.copytree(image_paths[0].parent, "photos")
    shutil.copytree(ROOT / "configs", "configs")
    for split, split_paths in {"train": image_paths[:4], "val": image_paths[4:6]}.items():
        for image_path in split_paths:
            label_path = synthetic_dataset_path.parent / "labels" / "val" / f"{image_path.stem}.txt"
            write_file(Path("faces/images", split, image_path.name), image_path.read_bytes())
            write_file(Path("faces/labels", split, label_path.name), label_path.read_bytes())
    write_file("faces/data.yaml", "{train: images/train, val: images/val}")


def copy_upstream_files(request):
    """Create the files that a user of upstream has: weights, YAMLs and WIDER FACE."""
    wider_directory = request.getfixturevalue("reference_data_directory") / "wider"
    shutil.copy(request.getfixturevalue("upstream_checkpoint_path"), ".")
    shutil.copy("configs/models/yolov5n-0.5.yaml", ".")
    write_file("hyp.scratch.yaml", "lr0: 0.01\nlandmark: 0.005\nmosaic: 0.5\n")
    event_directory = min((wider_directory / "WIDER_val/images").iterdir())
    shutil.copytree(event_directory, Path("WIDER_val/images", event_directory.name))
    Path("ground_truth").symlink_to(wider_directory / "ground_truth")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_code_blocks(page, "bash", "python")],
    ids=lambda page: page.name,
)
def test_commands_and_snippets_run(page, example_files, request):
    if page.name == "original.md":
        copy_upstream_files(request)
    namespace = {"__name__": "__main__"}  # later snippets of a page may use earlier ones' names
    for language, code in find_code_blocks(page, "bash", "python"):
        if language == "python":
            exec(re.sub(r"\b(epochs ?= ?)\d+", r"\g<1>1", code), namespace)
            continue
        if "mv runs/detect/drafts/labels" in code:  # this workflow starts from unlabeled images
            shutil.rmtree("faces/labels")
        for line in code.replace("\\\n", "").splitlines():
            run_command(line)


def test_example_config_loads():
    ((_, text),) = find_code_blocks(ROOT / "docs/configuration.md", "yaml")
    config = load_config(write_file("example.yaml", text))
    assert config.augment.degrees == yaml.safe_load(text)["augment"]["degrees"]


def test_example_search_space_loads():
    ((_, text),) = find_code_blocks(ROOT / "docs/tuning.md", "yaml")
    space = load_search_space(write_file("space.yaml", text), load_config("finetune"))
    assert space.keys() == yaml.safe_load(text).keys()


def test_configuration_page_matches_the_schema():
    script = runpy.run_path(str(ROOT / "scripts/write_config_page.py"))
    assert script["PAGE_PATH"].read_text() == script["render_page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_link_targets_and_scripts_exist(page):
    text = page.read_text()
    for script in re.findall(r"scripts/\w+\.py", text):
        assert (ROOT / script).is_file()
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
