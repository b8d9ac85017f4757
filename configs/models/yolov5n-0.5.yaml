# YOLOv5n-0.5-face
nc: 1
depth_multiple: 1.0
width_multiple: 0.5

anchors:
  - [4, 5, 8, 10, 13, 16]
  - [23, 29, 43, 55, 73, 105]
  - [146, 217, 231, 300, 335, 433]

# [from, repeats, block, args]
backbone:
  - [-1, 1, StemBlock, [32, 3, 2]]                # 0
  - [-1, 1, ShuffleV2Block, [128, 2]]             # 1
  - [-1, 3, ShuffleV2Block, [128, 1]]             # 2 P3
  - [-1, 1, ShuffleV2Block, [256, 2]]             # 3
  - [-1, 7, ShuffleV2Block, [256, 1]]             # 4 P4
  - [-1, 1, ShuffleV2Block, [512, 2]]             # 5
  - [-1, 3, ShuffleV2Block, [512, 1]]             # 6 P5

head:
  - [-1, 1, Conv, [128, 1, 1]]                    # 7
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 8
  - [[-1, 4], 1, Concat, [1]]                     # 9
  - [-1, 1, C3, [128, False]]                     # 10
  - [-1, 1, Conv, [128, 1, 1]]                    # 11
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 12
  - [[-1, 2], 1, Concat, [1]]                     # 13
  - [-1, 1, C3, [128, False]]                     # 14 P3
  - [-1, 1, Conv, [128, 3, 2]]                    # 15
  - [[-1, 11], 1, Concat, [1]]                    # 16
  - [-1, 1, C3, [128, False]]                     # 17 P4
  - [-1, 1, Conv, [128, 3, 2]]                    # 18
  - [[-1, 7], 1, Concat, [1]]                     # 19
  - [-1, 1, C3, [128, False]]                     # 20 P5
  - [[14, 17, 20], 1, Detect, [nc, anchors]]      # 21
