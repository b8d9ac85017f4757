"""The callback interface."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Literal

from yoloface.errors import YolofaceError
from yoloface.training.state import TrainerState

type HookName = Literal[
    "on_train_start",
    "on_step_start",
    "on_step_end",
    "on_log",
    "on_validation_end",
    "on_epoch_end",
    "on_train_end",
]


class Callback:
    """Base class of callbacks. Every hook does nothing by default, and runs only on rank 0."""

    def on_train_start(self, state: TrainerState) -> None:
        """Called before the first step of a new or resumed run, after any initial validation."""

    def on_step_start(self, state: TrainerState) -> None:
        """Called before each optimizer step, with its batches in `state.batches`."""

    def on_step_end(self, state: TrainerState) -> None:
        """Called after each optimizer step."""

    def on_log(self, state: TrainerState) -> None:
        """Called about once per second and at the end of each epoch, with `state.step_metrics`."""

    def on_validation_end(self, state: TrainerState) -> None:
        """Called after each validation, with its result in `state.validation`."""

    def on_epoch_end(self, state: TrainerState) -> None:
        """Called after each epoch and its validation, with its row in `state.results[-1]`."""

    def on_train_end(self, state: TrainerState) -> None:
        """Called after the last step, unless the run raised an error. See `state.status`."""

    def close(self) -> None:
        """Release resources. Called last, also if the run raised an error."""


type CallbackLike = Callback | Callable[[TrainerState], object]


class _EpochEndFunction(Callback):
    def __init__(self, function: Callable[[TrainerState], object]) -> None:
        self._function = function

    def on_epoch_end(self, state: TrainerState) -> None:
        self._function(state)


def convert_to_callback(callback: CallbackLike) -> Callback:
    """Return `callback` itself, or for a function, a callback that has it as `on_epoch_end`."""
    if isinstance(callback, Callback):
        return callback
    if isinstance(callback, type) or not callable(callback):
        raise YolofaceError(
            "callbacks must contain instances of yoloface.training.Callback or functions of the "
            f"trainer state, got {callback!r}"
        )
    return _EpochEndFunction(callback)


class CallbackList:
    """Calls the hooks of its callbacks in the order in which they were added."""

    def __init__(self) -> None:
        self._callbacks: list[Callback] = []

    def extend(self, callbacks: Iterable[Callback]) -> None:
        """Append `callbacks`."""
        self._callbacks.extend(callbacks)

    def call_hook(self, name: HookName, state: TrainerState) -> None:
        """Call the hook `name` of each callback."""
        for callback in self._callbacks:
            getattr(callback, name)(state)

    def close(self) -> None:
        """Close every callback, even if one of them raises an error."""
        with ExitStack() as stack:
            for callback in self._callbacks:
                stack.callback(callback.close)
