# ML-Det: "A Multi-Scale Feature Fusion Based Lightweight Vehicle Target Detection Network on Aerial Optical Images".
# The rows are those of the paper's Table A1. docs/mldet.md lists where we correct it, and why.

nc: 5

# name: [from, repeats, module, args]
backbone:
  - stem:      [-1, 1, Conv, [32, 6, 2, 2]]                   # 0, stride 2
  - down2:     [-1, 1, Conv, [64, 3, 2]]                      # 1, stride 4
  - c2:        [-1, 1, C3, [64]]                              # 2
  - down3:     [-1, 1, Conv, [128, 3, 2]]                     # 3, stride 8
  - c3:        [-1, 2, C3, [128]]                             # 4
  - down4:     [-1, 1, Conv, [256, 3, 2]]                     # 5, stride 16
  - c4:        [-1, 3, C3, [256]]                             # 6
  - down5:     [-1, 1, LKCInvolution, [7, 2]]                 # 7, stride 32
  - c5:        [-1, 1, C3, [512]]                             # 8
  - pyramid:   [-1, 1, SPPFX, [512]]                          # 9

head:
  # TCFPN's first pass: top-down
  - lateral5:  [-1, 1, Conv, [256, 1]]                        # 10
  - up4:       [-1, 1, nn.Upsample, [None, 2, nearest]]       # 11
  - join4:     [[-1, c4], 1, Concat, [1]]                     # 12
  - p4:        [-1, 1, C3, [256, False]]                      # 13
  - lateral4:  [-1, 1, Conv, [128, 1]]                        # 14
  - up3:       [-1, 1, nn.Upsample, [None, 2, nearest]]       # 15
  - join3:     [[-1, c3], 1, Concat, [1]]                     # 16
  - n3:        [-1, 1, C2fContextGuided, [128]]               # 17

  # Second pass: bottom-up
  - n4_down:   [-1, 1, Conv, [128, 3, 2]]                     # 18
  - n4_join:   [[-1, lateral4], 1, Concat, [1]]               # 19
  - n4:        [-1, 1, C2fContextGuided, [256]]               # 20
  - n5_down:   [-1, 1, Conv, [256, 5, 2, 2]]                  # 21
  - n5_join:   [[-1, lateral5, c5], 1, Concat, [1]]           # 22
  - n5:        [-1, 1, C2fContextGuided, [512]]               # 23

  # Third pass: top-down again, with attention before each output
  - out5:      [-1, 1, AssembleDisperse, []]                  # 24
  - t4_conv:   [-1, 1, SeparableConv, [512, 5]]               # 25
  - t4_up:     [-1, 1, nn.Upsample, [None, 2, nearest]]       # 26
  - t4_join:   [[-1, n4, lateral4], 1, Concat, [1]]           # 27
  - t4:        [-1, 1, C3, [256, False]]                      # 28
  - out4:      [-1, 1, AssembleDisperse, []]                  # 29
  - t3_conv:   [-1, 1, SeparableConv, [256, 3]]               # 30
  - t3_up:     [-1, 1, nn.Upsample, [None, 2, nearest]]       # 31
  - t3_join:   [[-1, n3, c3], 1, Concat, [1]]                 # 32
  - t3:        [-1, 1, C3, [128, False]]                      # 33
  - out3:      [-1, 1, AssembleDisperse, []]                  # 34

  - detect:    [[out3, out4, out5], 1, CSLHead, [nc]]         # 35

inference:
  iou: 0.5
  padding: 114
  multi_label: true

# The paper's training settings; where it is silent, those of the YOLOv5-OBB code that it builds on.
recipe:
  epochs: 150
  batch: 8
  nbs: 64
  imgsz: [736, 864]
  optimizer: SGD
  lr0: 0.01
  lrf: 0.2
  cos_lr: true
  momentum: 0.9
  weight_decay: 0.0005
  warmup_epochs: 3
  warmup_steps: 1000
  mosaic: 0.75
  close_mosaic: 0
  mixup: 0.1
  degrees: 180
  scale: 0.25
  translate: 0.1
  fliplr: 0.5
  flipud: 0.5
  hsv_h: 0.015
  hsv_s: 0.7
  hsv_v: 0.4
