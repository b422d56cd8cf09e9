# FastDet: dense 3x3 convolutions with ReLU and one output level. docs/fastdet.md says why it has this shape.

nc: 1

# name: [from, repeats, module, args]
backbone:
  - stem:    [-1, 1, Stem, [32]]            # stride 4
  - c2:      [-1, 1, Plain, [32]]
  - down3:   [-1, 1, Plain, [64, 3, 2]]     # stride 8
  - c3:      [-1, 1, Plain, [64]]
  - down4:   [-1, 1, Plain, [96, 3, 2]]     # stride 16
  - c4:      [-1, 1, Plain, [96]]
  - down5:   [-1, 1, Plain, [128, 3, 2]]    # stride 32
  - c5:      [-1, 1, Plain, [128]]

head:
  - join4:   [[c4, c5], 1, AddCoarse, []]
  - p4:      [-1, 1, Plain, [96]]
  - join3:   [[c3, p4], 1, AddCoarse, []]
  - p3:      [-1, 1, Plain, [64]]
  - detect:  [[p3], 1, DirectOBB, [nc, 128, 2]]  # a box for each quarter of a cell

inference:
  iou: 0.4
  vote: true
  trim: true
  padding: 0  # what the first convolution sees beyond a frame's edge

recipe:
  imgsz: native
  zoom: auto
  epochs: 100
  batch: 24
  nbs: 24
  optimizer: Muon
  lr0: 0.012
  lrf: 0
  momentum: 0.9
  weight_decay: 0.03
  cls: 0.5
  warmup_epochs: 0
  warmup_steps: 30
  background: 0.35
  mining: 0.6
  crowd_damping: 0.3
  copy_paste: 1
  mosaic: 0
  mixup: 0.3
  close_augment: 0.4
  degrees: 30
  scale: 0.4
  visible: 0.3
  hsv: 0
  contrast: 0.8
  shadow: 0.15
  invert: 0.2
  blur: 0.3
  noise: 0.2
