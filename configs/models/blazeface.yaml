# BlazeFace with two levels, at strides 8 and 16
nc: 1
depth_multiple: 1.0
width_multiple: 1.0

anchors:
  - [5, 6, 10, 13, 21, 26]
  - [55, 72, 225, 304, 438, 553]

# [from, repeats, block, args]
backbone:
  - [-1, 1, Conv, [24, 3, 2]]                     # 0
  - [-1, 2, BlazeBlock, [24]]                     # 1
  - [-1, 1, BlazeBlock, [48, None, 2]]            # 2
  - [-1, 2, BlazeBlock, [48]]                     # 3
  - [-1, 1, DoubleBlazeBlock, [96, 24, 2]]        # 4
  - [-1, 2, DoubleBlazeBlock, [96, 24]]           # 5
  - [-1, 1, DoubleBlazeBlock, [96, 24, 2]]        # 6
  - [-1, 2, DoubleBlazeBlock, [96, 24]]           # 7

head:
  - [-1, 1, Conv, [64, 1, 1]]                     # 8
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 9
  - [[-1, 5], 1, Concat, [1]]                     # 10
  - [-1, 1, Conv, [64, 1, 1]]                     # 11
  - [[11, 8], 1, Detect, [nc, anchors]]           # 12
