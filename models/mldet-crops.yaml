# The same network as mldet.yaml, with our recipe for an hour or less on a CPU: small crops at native size.
base: mldet.yaml

inference:
  iou: 0.4  # as the YOLOv5-OBB code evaluates

recipe:
  imgsz: native
  crop: 160
  epochs: 23
  batch: 16
  nbs: 16
  optimizer: AdamW
  lr0: 0.001
  lrf: 0.02
  weight_decay: 0.05
  warmup_epochs: 0
  warmup_steps: 100
  mosaic: 0
  mixup: 0
  rotate: 0.3
  box: 0.15
  obj: 6
  cls: 1
  angle: 1.5
