"""Initialization of a head's class channels from a pretrained head with other classes.

A detection's score is its objectness times its class probability. Randomly initialized class
channels would divide every pretrained score by about the class count.
"""

from collections.abc import Mapping, Sequence

from torch import Tensor

from yoloface.config.dataset_spec import fold_name

# sigmoid(3) is 0.95. A larger value preserves scores better, but new classes take longer to learn.
_INITIAL_CLASS_LOGIT = 3.0


def match_classes(class_names: Sequence[str], source_class_names: Sequence[str]) -> dict[int, int]:
    """Return the index of the source class that initializes each class that has one.

    Names are compared case-insensitively. If equally many classes remain on both sides, they are
    treated as renamed and matched in order. If the only class of a one-class source has no match,
    every class is treated as a subclass of it, as `mask` and `no_mask` are of `face`.
    """
    unmatched_sources = dict(enumerate(map(fold_name, source_class_names)))
    source_indices = {}
    for index, name in enumerate(map(fold_name, class_names)):
        source_index = next((i for i, other in unmatched_sources.items() if other == name), None)
        if source_index is not None:
            source_indices[index] = source_index
            del unmatched_sources[source_index]

    unmatched_indices = [index for index in range(len(class_names)) if index not in source_indices]
    if len(unmatched_indices) == len(unmatched_sources):
        return source_indices | dict(zip(unmatched_indices, unmatched_sources, strict=True))
    if len(source_class_names) == 1 and not source_indices:
        return dict.fromkeys(unmatched_indices, 0)
    return source_indices


def transfer_class_channels(
    weight: Tensor,
    bias: Tensor,
    source_weight: Tensor,
    source_bias: Tensor,
    source_indices: Mapping[int, int],
) -> None:
    """Initialize the class channels of one head level in place, preserving the source's scores.

    A matched class gets its source's weights. The class channel of a one-class source is untrained
    and decodes to 1, so its matches start at a constant probability of 0.95 instead. A class with
    no match starts at 0.05, unless no class has one.

    Args:
        weight: [A, class count, in_channels].
        bias: [A, class count, 1].
        source_weight: [A, source class count, in_channels].
        source_bias: [A, source class count, 1].
        source_indices: The result of `match_classes`.
    """
    if not source_indices:
        return
    weight.zero_()
    bias.fill_(-_INITIAL_CLASS_LOGIT)
    has_untrained_source = source_bias.shape[1] == 1 and bias.shape[1] > 1
    for index, source_index in source_indices.items():
        if has_untrained_source:
            bias[:, index] = _INITIAL_CLASS_LOGIT
        else:
            weight[:, index] = source_weight[:, source_index]
            bias[:, index] = source_bias[:, source_index]
