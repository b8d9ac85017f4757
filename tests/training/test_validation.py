import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoloface import YolofaceError, resume_training, train_model
from yoloface.config import load_config
from yoloface.models import load_checkpoint
from yoloface.training import validation
from yoloface.training.fitness import compute_fitness
from yoloface.training.validation import ValidationTimeLimit

DEFAULT_WEIGHTS = load_config().val.fitness


def test_fitness_prefers_accurate_boxes_and_landmarks_to_a_slightly_higher_ap50():
    early = {"ap50": 99.02, "ap50_95": 59.2, "nme": 6.7, "nme_matched": 100}
    late = {"ap50": 99.0, "ap50_95": 72.4, "nme": 5.0, "nme_matched": 100}
    assert compute_fitness(late, DEFAULT_WEIGHTS) == pytest.approx(19.8 + 43.44 + 15)
    assert compute_fitness(early, DEFAULT_WEIGHTS) < compute_fitness(late, DEFAULT_WEIGHTS)
    ap50_only = load_config(overrides=["val.fitness=ap50"]).val.fitness
    assert compute_fitness(early, ap50_only) == 99.02


def test_fitness_omits_nme_only_if_the_labels_have_no_landmarks():
    metrics = {"ap50": 80, "ap50_95": 40, "nme": None}
    assert compute_fitness(metrics | {"nme_matched": None}, DEFAULT_WEIGHTS) == pytest.approx(50)
    assert compute_fitness(metrics | {"nme_matched": 0}, DEFAULT_WEIGHTS) == pytest.approx(40)


def test_fitness_does_not_reward_a_low_nme_on_few_detections():
    few = {"ap50": 5, "ap50_95": 3, "nme": 4.0, "nme_matched": 10}
    many = {"ap50": 20, "ap50_95": 8, "nme": 14.0, "nme_matched": 60}
    assert compute_fitness(few, DEFAULT_WEIGHTS) == pytest.approx(1 + 1.8 + 1.6)
    assert compute_fitness(many, DEFAULT_WEIGHTS) == pytest.approx(4 + 4.8 + 3.6)


@pytest.mark.parametrize("value", ["map", "{ap50: 0}", "{}"])
def test_invalid_fitness_is_rejected(value):
    with pytest.raises(YolofaceError, match="val.fitness"):
        load_config(overrides=[f"val.fitness={value}"])


@given(st.integers(1, 300), st.floats(0.1, 100), st.floats(0.1, 100))
def test_validation_uses_up_to_a_tenth_of_the_run_time(epoch_count, epoch_seconds, duration):
    time_limit, now, count = ValidationTimeLimit(0.1, start_seconds=0), 0.0, 0
    for epoch in range(1, epoch_count + 1):
        now += epoch_seconds
        if epoch == epoch_count or time_limit.has_time_for(duration, now, epoch / epoch_count):
            time_limit.add_duration(duration)
            now, count = now + duration, count + 1
    assert count == 1 or count * duration <= 0.1 * now * (1 + 1e-9)
    assert count >= min(epoch_count, 0.1 * epoch_count * epoch_seconds / duration) - 3


@pytest.mark.parametrize("failing_call", [1, 2])
def test_failed_validation_keeps_its_epoch_and_is_repeated_on_resume(
    make_config, monkeypatch, failing_call
):
    evaluate, calls = validation.evaluate_detector, []

    def evaluate_or_fail(*arguments, **keywords):
        calls.append(None)
        if len(calls) == failing_call:
            raise MemoryError
        return evaluate(*arguments, **keywords)

    monkeypatch.setattr(validation, "evaluate_detector", evaluate_or_fail)
    with pytest.raises(MemoryError):
        train_model(make_config("val.every=1"))
    saved = load_checkpoint("runs/train/exp/weights/last.pt")
    assert saved.training_state["learner"]["steps"] == 2 * failing_call
    rows = resume_training().results
    assert [(row["step"], row["val/ap50"] is None) for row in rows] == [(2, False), (4, False)]


def test_truncated_validation_image_is_named_before_training(
    make_config, small_dataset_path, tmp_path
):
    directory = small_dataset_path.parent.copy(tmp_path / "dataset")
    image_path = directory / "images/val/0002.jpg"
    image_path.write_bytes(image_path.read_bytes()[: image_path.stat().st_size // 2])
    with pytest.raises(YolofaceError, match="0002.jpg"):
        train_model(make_config(f"data={directory / small_dataset_path.name}"))
    assert not (tmp_path / "runs").exists()
