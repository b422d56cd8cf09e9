# The ML-Det paper's DOTA protocol: it trains on `train` and `val` together, so only the test server gives a true score.
base: dota.yaml
train: [train/images, val/images]

settings:
  imgsz: 1024
  tile: 1024
  tile_overlap: 200
  val: false
