# A larger FastDet, with three output levels for objects from 10 px to several hundred, as in DOTA.
base: fastdet.yaml

replace:
  stem:    [-1, 1, Stem, [48]]
  c2:      [-1, 1, Plain, [48]]
  down3:   [-1, 1, Plain, [96, 3, 2]]
  c3:      [-1, 2, Plain, [96]]
  down4:   [-1, 1, Plain, [160, 3, 2]]
  c4:      [-1, 3, Plain, [160]]
  down5:   [-1, 1, Plain, [224, 3, 2]]
  c5:      [-1, 4, Plain, [224]]
  p4:      [-1, 2, Plain, [160]]
  p3:      [-1, 1, Plain, [96]]
  detect:  [[p3, p4, c5], 1, DirectOBB, [nc]]

recipe:
  degrees: 180
  flipud: 0.5
  hsv: 0.5
