# LO-Det: Huang, Li, Xia, Wang, Jie and Tao, "LO-Det: Lightweight Oriented Object Detection in Remote Sensing Images",
# IEEE TGRS, doi 10.1109/TGRS.2021.3067470. Where the paper and the authors' code differ, this follows the code:
# see docs/lodet.md.

nc: 15

# A file with `base: lodet.yaml` changes any of these, and every row that names one follows.
variables:
  network: mobilenetv2_100
  separable: true          # false puts ordinary 3x3 convolutions in the neck
  experts: 1               # of each conditional convolution
  learned_dilation: false
  form: dsc                # or four-value, gliding, upright
  squash: m-sigmoid        # or ideal, sigmoid

# name: [from, repeats, module, args]
backbone:
  - maps:       [-1, 1, Backbone, [network]]                  # three outputs: strides 8, 16 and 32

head:
  # Shallow to deep
  - down3:      [[maps.0], 1, DeformableDown, []]
  - a4:         [[-1, maps.1], 1, Concat, [1]]
  - down4:      [[a4, maps.1], 1, DeformableDown, []]         # to the width of maps.1
  - a5:         [[-1, maps.2], 1, Concat, [1]]

  # Stride 32
  - f5:         [-1, 1, Pointwise, [1024]]
  - p5:         [-1, 1, CSADRF, [[4, 6], 8, 0, experts, learned_dilation, separable]]

  # Stride 16
  - u4_conv:    [-1, 1, Projection, [512]]
  - u4:         [-1, 1, nn.Upsample, [None, 2, nearest]]
  - b4_widen:   [a4, 1, Pointwise, [512]]                     # feature balance
  - b4:         [-1, 1, CSA, [4, separable]]
  - join4:      [[u4, b4], 1, Concat, [1]]
  - f4:         [-1, 1, Pointwise, [512]]
  - p4:         [-1, 1, CSADRF, [[2, 3], 4, 0.1, experts, learned_dilation, separable]]

  # Stride 8
  - u3_conv:    [-1, 1, Projection, [256]]
  - u3:         [-1, 1, nn.Upsample, [None, 2, nearest]]
  - b3_widen:   [maps.0, 1, Pointwise, [256]]                 # feature balance
  - b3:         [-1, 1, CSA, [4, separable]]
  - join3:      [[u3, b3], 1, Concat, [1]]
  - f3:         [-1, 1, Pointwise, [256]]
  - p3_first:   [-1, 1, CSA, [4, separable]]
  - p3_drop:    [-1, 1, DropBlock, [0.1, 3]]
  - p3:         [-1, 1, CSA, [4, separable]]

  - out3:       [p3, 1, CSA, [4, separable]]
  - out4:       [p4, 1, CSA, [4, separable]]
  - out5:       [p5, 1, CSA, [4, separable]]
  - detect:     [[out3, out4, out5], 1, DSCHead, [nc, form, squash]]

inference:
  iou: 0.45
  padding: 128

# The rate suits this head's loss, which is summed over an image.
recipe:
  epochs: 121
  batch: 10
  nbs: 10
  imgsz: 800
  multi_scale: [0.48, 0.96]  # 384 to 768
  optimizer: SGD
  lr0: 0.00015
  lrf: 0.00667
  cos_lr: true
  momentum: 0.9
  nesterov: false
  weight_decay: 0.0005
  decay_all: true
  clip_norm: 0
  warmup_epochs: 5
  warmup_steps: 0
  warmup_momentum: 0.9
  warmup_bias_lr: 0
  mosaic: 0
  close_mosaic: 0
  mixup: 0.5
  mixup_beta: 1.5
  mixup_weighted: true
  degrees: 0
  scale: 0
  translate: 0
  fliplr: 0.5
  flipud: 0.5
  hsv: 0.5
  hsv_h: 0
  hsv_s: 0.5
  hsv_v: 0.5
