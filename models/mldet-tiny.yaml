# ML-Det at a quarter of its width. It is not in the paper; it trains in a minute.
base: mldet-crops.yaml
width_multiple: 0.25

recipe:
  crop: null
  lr0: 0.004
  warmup_steps: 50
  box: 0.3
  obj: 12
  cls: 2
  angle: 3
