# DOTA v1.0 in the ML-Det paper's tiles. It trains on `train` and scores the whole scenes of `val`.
base: dota-scenes.yaml
path: DOTA-1024
obtain:
prepare: {method: tiles, source: dota-scenes.yaml}
train: train/images
val: val-scenes.txt
test: test-scenes.txt

settings:
  imgsz: 1024
  tile: 1024
  tile_overlap: 200
