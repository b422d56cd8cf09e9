# DIOR with its upright boxes. Published scores train on trainval and report the test set.
path: DIOR
obtain: >
  Download DIOR from https://gcheng-nwpu.github.io/#Datasets and unpack it, so that there are JPEGImages-trainval,
  JPEGImages-test, and Annotations with its Horizontal Bounding Boxes and Oriented Bounding Boxes folders.
format: voc
train: JPEGImages-trainval
val: JPEGImages-test
test: JPEGImages-test
labels: Annotations/Horizontal Bounding Boxes
names:
  - airplane
  - airport
  - baseballfield
  - basketballcourt
  - bridge
  - chimney
  - dam
  - Expressway-Service-area
  - Expressway-toll-station
  - golffield
  - groundtrackfield
  - harbor
  - overpass
  - ship
  - stadium
  - storagetank
  - tenniscourt
  - trainstation
  - vehicle
  - windmill
ap: all-points  # as LO-Det's code scores

settings:
  imgsz: 800
  rotate: 0  # a turned upright box is no longer upright
  val: false  # the test set must not choose the weights
