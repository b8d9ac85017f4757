"""Appends score thresholding and NMS to an exported ONNX graph."""

import onnx
import onnx.parser

from yoloface.structures import Channels

# The counterpart of ops.nms.apply_nms: each anchor competes only in its most probable class.
_NMS_GRAPH = """
nms (float[B, A, C] faces) => (float[detection_count, {column_count}] detections) {{
    part_sizes = Constant <value_ints = [2, 2, 1, {landmark_value_count}, {class_count}]> ()
    centers, sizes, objectness, landmarks, probabilities = Split <axis = 2> (faces, part_sizes)
    half = Constant <value_float = 0.5> ()
    half_sizes = Mul (sizes, half)
    top_left = Sub (centers, half_sizes)
    bottom_right = Add (centers, half_sizes)
    boxes = Concat <axis = 2> (top_left, bottom_right)

    one = Constant <value_ints = [1]> ()
    probability, class_id = TopK <axis = 2> (probabilities, one)
    score = Mul (objectness, probability)
    all_class_ids = Constant <value_ints = {class_ids}> ()
    class_mask = Equal (class_id, all_class_ids)
    no_score = Constant <value_float = -1.0> ()
    anchor_scores = Where (class_mask, score, no_score)
    class_scores = Transpose <perm = [0, 2, 1]> (anchor_scores)
    max_count = Constant <value_ints = [2147483647]> ()
    iou_threshold = Constant <value_floats = [{iou_threshold:.9f}]> ()
    score_threshold = Constant <value_floats = [{score_threshold:.9f}]> ()
    selected = NonMaxSuppression (boxes, class_scores, max_count, iou_threshold, score_threshold)

    image_index, selected_class, anchor_index = Split <axis = 1, num_outputs = 3> (selected)
    selected_anchors = Concat <axis = 1> (image_index, anchor_index)
    class_value = Cast <to = 1> (class_id)
    anchor_rows = Concat <axis = 2> (boxes, score, class_value, landmarks)
    selected_rows = GatherND (anchor_rows, selected_anchors)
    image_value = Cast <to = 1> (image_index)
    detections = Concat <axis = 1> (image_value, selected_rows)
}}
"""


def append_nms(
    model: onnx.ModelProto, channels: Channels, score_threshold: float, iou_threshold: float
) -> None:
    """Replace the output `faces` [B,anchors,C] of `model` with `detections` [N,7+2K].

    The columns are the image index, x1, y1, x2, y2, the score, the class and the K landmarks.
    Rows are sorted by image, then by class, then by descending score.
    """
    graph = onnx.parser.parse_graph(
        _NMS_GRAPH.format(
            column_count=7 + 2 * channels.landmark_count,
            landmark_value_count=2 * channels.landmark_count,
            class_count=channels.class_count,
            class_ids=list(range(channels.class_count)),
            score_threshold=score_threshold,
            iou_threshold=iou_threshold,
        )
    )
    model.graph.node.extend(graph.node)
    del model.graph.output[:]
    model.graph.output.extend(graph.output)
