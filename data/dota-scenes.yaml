# DOTA v1.0's whole scenes, read as they are distributed. Training takes crops of them at native size.
path: DOTA
obtain: >
  Download DOTA v1.0 from https://captain-whu.github.io/DOTA/dataset.html and unpack it, so that there are train/images,
  train/labelTxt, val/images, val/labelTxt and, for the test server, test/images.
format: dota
train: train/images
val: val/images
test: test/images
names:
  - plane
  - baseball-diamond
  - bridge
  - ground-track-field
  - small-vehicle
  - large-vehicle
  - ship
  - tennis-court
  - basketball-court
  - storage-tank
  - soccer-ball-field
  - roundabout
  - harbor
  - swimming-pool
  - helicopter
ap: 11-point  # as DOTA's own kit scores

settings:
  imgsz: native
  tile: 1024
  tile_overlap: 200
