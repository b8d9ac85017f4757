flip_idx: [1, 0, 2, 4, 3]
kpt_shape: [5, 2]
names: [face]
train: images/train
val: images/val
