# The same network as lodet.yaml, with our recipe for under an hour on a CPU: small crops at native size.
base: lodet.yaml

inference:
  iou: 0.3

recipe:
  imgsz: native
  crop: 160
  multi_scale: 0
  epochs: 14
  batch: 16
  nbs: 16
  optimizer: AdamW
  lr0: 0.0008
  lrf: 0.02
  weight_decay: 0.05
  decay_all: false
  warmup_epochs: 0
  warmup_steps: 100
  mixup: 0
  rotate: 0.3
  degrees: 180
  scale: 0.25
  hsv: 1
  hsv_v: 0.4
  box: 2
  obj: 1.5
  cls: 0.5
  ratio: 8
