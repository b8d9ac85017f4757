import pytest

from yoloface.config import load_config
from yoloface.optim.lr_schedule import LRSchedule


def test_published_schedule_has_cosine_decay_and_three_warmup_epochs():
    schedule = LRSchedule(load_config("published").schedule, 805, accumulation_steps=4)
    factors = [schedule.get_lr_factor(50_000 * progress, progress) for progress in (0, 0.5, 1)]
    assert factors == pytest.approx([1, 0.6, 0.2])
    assert schedule.get_warmup_factor(300) == pytest.approx(301 / (3 * 805 / 4))
    assert schedule.get_warmup_factor(604) == 1


def test_inverse_square_root_decay_multiplies_linear_decay():
    config = load_config(overrides=["schedule.cool_from=1000", "schedule.hold=0.5"])
    schedule = LRSchedule(config.schedule, 100)
    points = [(500, 0.1), (4000, 0.4), (4000, 0.75), (4000, 1)]
    assert [schedule.get_lr_factor(*point) for point in points] == pytest.approx([1, 0.5, 0.25, 0])
