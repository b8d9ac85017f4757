"""Pure array functions for boxes, anchors, affine transforms and NMS."""
