# Depthwise separable ReLU network with an additive feature pyramid: 0.38 GMAC at 640x480.
nc: 1
activation: relu
anchors:
  - [4, 5, 8, 10, 13, 16]
  - [23, 29, 43, 55, 73, 105]
  - [146, 217, 231, 300, 335, 433]
backbone:
  - [-1, 1, Conv, [32, 5, 4]]                     # 0
  - [-1, 1, Separable, [32, 3, 1]]                # 1
  - [-1, 1, Separable, [64, 3, 2]]                # 2
  - [-1, 1, Separable, [64, 3, 1]]                # 3
  - [-1, 1, Separable, [64, 3, 1]]                # 4
  - [-1, 1, Separable, [64, 3, 1]]                # 5
  - [-1, 1, Separable, [96, 3, 2]]                # 6
  - [-1, 1, Separable, [96, 3, 1]]                # 7
  - [-1, 1, Separable, [96, 3, 1]]                # 8
  - [-1, 1, Separable, [96, 3, 1]]                # 9
  - [-1, 1, Separable, [96, 3, 1]]                # 10
  - [-1, 1, Separable, [96, 3, 1]]                # 11
  - [-1, 1, Separable, [160, 3, 2]]               # 12
  - [-1, 1, Separable, [160, 5, 1]]               # 13
  - [-1, 1, Separable, [160, 5, 1]]               # 14
  - [-1, 1, Separable, [160, 5, 1]]               # 15
  - [-1, 1, Separable, [160, 5, 1]]               # 16
head:
  - [-1, 1, Conv, [96, 1, 1]]                     # 17
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 18
  - [[-1, 11], 1, Add, []]                        # 19
  - [-1, 1, Separable, [96, 3, 1]]                # 20
  - [-1, 1, Separable, [96, 5, 1]]                # 21
  - [-1, 1, Conv, [64, 1, 1]]                     # 22
  - [-1, 1, nn.Upsample, [None, 2, nearest]]      # 23
  - [[-1, 5], 1, Add, []]                         # 24
  - [-1, 1, Separable, [64, 3, 1]]                # 25
  - [-1, 1, Separable, [64, 3, 1]]                # 26
  - [21, 1, Separable, [160, 3, 2]]               # 27
  - [[-1, 16], 1, Add, []]                        # 28
  - [-1, 1, Separable, [128, 5, 1]]               # 29
  - [-1, 1, Separable, [128, 5, 1]]               # 30
  - [[26, 21, 30], 1, Detect, [nc, anchors]]      # 31
