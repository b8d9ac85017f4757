# WIDER FACE with RetinaFace's landmarks. README.md in this directory describes the layout.
path: widerface
train: train/label.txt
val: val/label.txt
names: [face]
