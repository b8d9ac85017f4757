# YOLOv5n6-face
nc: 1
depth_multiple: 1.0
width_multiple: 1.0

anchors:
  - [6, 7, 9, 11, 13, 16]
  - [18, 23, 26, 33, 37, 47]
  - [54, 67, 77, 104, 112, 154]
  - [174, 238, 258, 355, 445, 568]

# [from, repeats, block, args]
backbone:
  - [-1, 1, StemBlock, [32, 3, 2]]                # 0
  - [-1, 1, ShuffleV2Block, [128, 2]]             # 1
  - [-1, 3, ShuffleV2Block, [128, 1]]             # 2 P3
  - [-1, 1, ShuffleV2Block, [256, 2]]             # 3
  - [-1, 7, ShuffleV2Block, [256, 1]]             # 4 P4
  - [-1, 1, ShuffleV2Block, [384, 2]]             # 5
  - [-1, 3, ShuffleV2Block, [384, 1]]             # 6 P5
  - [-1, 1, ShuffleV2Block, [512, 2]]             # 7
  - [-1, 3, ShuffleV2Block, [512, 1]]             # 8 P6

head:
  - [-1, 1, Conv, [128, 1, 1]]                    # 9
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 10
  - [[-1, 6], 1, Concat, [1]]                     # 11
  - [-1, 1, C3, [128, False]]                     # 12
  - [-1, 1, Conv, [128, 1, 1]]                    # 13
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 14
  - [[-1, 4], 1, Concat, [1]]                     # 15
  - [-1, 1, C3, [128, False]]                     # 16
  - [-1, 1, Conv, [128, 1, 1]]                    # 17
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 18
  - [[-1, 2], 1, Concat, [1]]                     # 19
  - [-1, 1, C3, [128, False]]                     # 20 P3
  - [-1, 1, Conv, [128, 3, 2]]                    # 21
  - [[-1, 17], 1, Concat, [1]]                    # 22
  - [-1, 1, C3, [128, False]]                     # 23 P4
  - [-1, 1, Conv, [128, 3, 2]]                    # 24
  - [[-1, 13], 1, Concat, [1]]                    # 25
  - [-1, 1, C3, [128, False]]                     # 26 P5
  - [-1, 1, Conv, [128, 3, 2]]                    # 27
  - [[-1, 9], 1, Concat, [1]]                     # 28
  - [-1, 1, C3, [128, False]]                     # 29 P6
  - [[20, 23, 26, 29], 1, Detect, [nc, anchors]]  # 30
