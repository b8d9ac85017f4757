"""A threaded map for streams. Image decoders, OpenCV and ONNX Runtime release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int, buffer_size: int
) -> Generator[R]:
    """Yield `function(item)` in the order of `items`, with up to `buffer_size` results pending.

    Unlike `Executor.map(buffersize=...)`, it yields a completed result before the buffer is full,
    which keeps the latency of a live stream low.
    """
    futures: deque[Future[R]] = deque()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            futures.append(executor.submit(function, item))
            while futures and (futures[0].done() or len(futures) > buffer_size):
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
