import itertools

from hypothesis import given
from hypothesis import strategies as st

from yoloface.data.sampler import DistributedStepSampler


def take_steps(sampler, first_step, step_count):
    return list(itertools.islice(sampler.iter_steps(first_step), step_count))


@given(st.integers(4, 60), st.integers(4, 20), st.integers(1, 3), st.integers(1, 4))
def test_epoch_uses_each_image_once_and_leaves_no_rank_empty(
    image_count, batch_size, accumulation_steps, world_size
):
    samplers = [
        DistributedStepSampler(image_count, batch_size, accumulation_steps, 0, rank, world_size)
        for rank in range(world_size)
    ]
    step_count = samplers[0].steps_per_epoch
    shards = [
        shard
        for sampler in samplers
        for _, batches in take_steps(sampler, 0, step_count)
        for shard in batches
    ]
    assert sorted(itertools.chain(*shards)) == list(range(image_count))
    assert all(shards)
    uninterrupted = take_steps(samplers[0], 0, 2 * step_count + 2)
    resumed = take_steps(samplers[0], step_count + 1, step_count + 1)
    assert resumed == uninterrupted[step_count + 1 :]


def test_order_depends_on_the_seed_and_the_epoch():
    first, second = take_steps(DistributedStepSampler(30, 30), 0, 2)
    assert first[1] != second[1]
    assert [first] != take_steps(DistributedStepSampler(30, 30, seed=1), 0, 1)
