# The network of the bundled weights: a deeper FastDet whose head tells similar classes apart.
base: fastdet.yaml

replace:
  down4:   [-1, 1, Plain, [128, 3, 2]]
  c4:      [-1, 2, Plain, [128]]
  down5:   [-1, 1, Plain, [192, 3, 2]]
  c5:      [-1, 2, Plain, [192]]
  p4:      [-1, 1, Plain, [128]]
  detect:  [[p3], 1, DirectSoftmaxOBB, [nc, 192, 2]]

inference:
  multi_label: true

recipe:
  cls: 1.0
