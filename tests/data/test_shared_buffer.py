import multiprocessing

import numpy as np
import pytest

from yoloface.data.shared_buffer import SharedBuffer, SharedObject


def test_new_process_writes_to_the_same_memory():
    buffer = SharedBuffer(4)
    code = "buffer.array[:] = shared.value['large'][-4:] + shared.value['large'].flags.writeable"
    shared = SharedObject({"small": np.ones(3), "large": np.arange(100_001) % 7})
    process = multiprocessing.get_context("spawn").Process(
        target=exec, args=(code, {"buffer": buffer, "shared": shared})
    )
    process.start()
    process.join()
    assert buffer.array.tolist() == [index % 7 for index in range(99_997, 100_001)]


@pytest.mark.parametrize("order", ["C", "F"])
def test_shared_object_copies_large_arrays_once(order):
    value = [np.arange(70_001).astype(np.uint8), np.ones((300, 301), order=order).cumsum(axis=0)]
    shared = SharedObject(value)
    first, second = (load(*args).value for load, args in (shared.__reduce__() for _ in range(2)))
    for actual, other, expected in zip(first, second, value, strict=True):
        np.testing.assert_array_equal(actual, expected)
        assert np.shares_memory(actual, other)
