"""Loads the batches of each optimizer step, optionally in worker processes."""

import itertools
import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np

from yoloface.data.collate import Batch, collate_samples
from yoloface.data.dataset import FaceDataset, SampleKey
from yoloface.data.sampler import DistributedStepSampler
from yoloface.data.shared_buffer import SharedBuffer, SharedObject
from yoloface.errors import YolofaceError
from yoloface.structures import Array, Sample

# A task is a few samples, not a batch, so that the buffer is independent of the batch size.
_TASK_SIZE = 8
_TASKS_PER_WORKER = 3

type StepKeys = list[list[SampleKey]]  # the keys of each batch of one optimizer step


def iter_step_batches(
    dataset: FaceDataset,
    sampler: DistributedStepSampler,
    first_step: int,
    worker_count: int,
    pin_memory: bool = False,
) -> Generator[list[Batch]]:
    """Yield the batches of each optimizer step from `first_step` on, without end.

    The batches do not depend on `worker_count`; with 0, they are loaded in this process.
    """

    def iter_step_keys(start: int) -> Iterator[StepKeys]:
        for step, (epoch, batches) in enumerate(sampler.iter_steps(start), start=start):
            sizes = dataset.get_input_size(step), dataset.sample_output_size(step)
            yield [[SampleKey(index, epoch, *sizes) for index in batch] for batch in batches]

    def build_batches(step_keys: StepKeys, load: Callable[[SampleKey], Sample]) -> list[Batch]:
        return [collate_samples(map(load, keys), len(keys), pin_memory) for keys in step_keys]

    if not worker_count:
        for step_keys in iter_step_keys(first_step):
            yield build_batches(step_keys, dataset.__getitem__)

    step, last_failed_step = first_step, None
    while True:
        keys = (key for step_keys in iter_step_keys(step) for batch in step_keys for key in batch)
        with closing(_load_in_workers(dataset, keys, worker_count)) as samples:
            try:
                for step_keys in iter_step_keys(step):
                    yield build_batches(step_keys, lambda _: next(samples))
                    step += 1
            except BrokenExecutor as error:
                if last_failed_step == step - 1:
                    raise YolofaceError(
                        f"the loader's {worker_count} worker processes exited repeatedly; check "
                        "the free memory and that the script has an `if __name__ == '__main__':` "
                        "guard, or set data.workers=0"
                    ) from error
        # A scheduler's SIGTERM also ends the workers. Load the step here, so that the trainer can
        # finish it and save. New workers start only if another step is requested.
        yield build_batches(next(iter_step_keys(step)), dataset.__getitem__)
        step, last_failed_step = step + 1, step


def _load_in_workers(
    dataset: FaceDataset, keys: Iterator[SampleKey], worker_count: int
) -> Generator[Sample]:
    """Yield the samples of `keys` in order. Each image is valid until the next one is requested."""
    slot_count = _TASKS_PER_WORKER * worker_count
    slot_bytes = _TASK_SIZE * 3 * dataset.max_output_size**2
    buffer = SharedBuffer(slot_count * slot_bytes)
    tasks = itertools.batched(keys, _TASK_SIZE, strict=True)
    pending: deque[tuple[int, tuple[SampleKey, ...], Future[list[Sample]]]] = deque()
    executor = ProcessPoolExecutor(
        worker_count, None, _init_worker, (SharedObject(dataset), buffer)
    )

    def submit_task(offset: int) -> None:
        task = next(tasks)
        pending.append((offset, task, executor.submit(_run_task, task, offset)))

    try:
        for slot_index in range(slot_count):
            submit_task(slot_index * slot_bytes)
        while True:
            offset, task, future = pending.popleft()
            images = _iter_image_views(buffer, task, offset)
            for sample, image in zip(future.result(), images, strict=True):
                yield replace(sample, image=image)
            submit_task(offset)
    finally:
        executor.shutdown(cancel_futures=True)


def _iter_image_views(
    buffer: SharedBuffer, keys: tuple[SampleKey, ...], offset: int
) -> Iterator[Array]:
    for key in keys:
        size = key.output_size or key.input_size
        shape = (size, size, 3)
        yield buffer.array[offset : offset + math.prod(shape)].reshape(shape)
        offset += math.prod(shape)


_worker_state: tuple[FaceDataset, SharedBuffer]


def _init_worker(dataset: SharedObject[FaceDataset], buffer: SharedBuffer) -> None:
    global _worker_state
    _worker_state = dataset.value, buffer
    # 0 disables OpenCV's thread pool. With 1, it waits for pool threads that fork did not copy.
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(keys: tuple[SampleKey, ...], offset: int) -> list[Sample]:
    """Write the images of `keys` to the shared buffer, and return their samples without pixels."""
    dataset, buffer = _worker_state
    samples = []
    for key, image in zip(keys, _iter_image_views(buffer, keys, offset), strict=True):
        sample = dataset[key]
        image[:] = sample.image
        samples.append(replace(sample, image=np.empty(0)))
    return samples
