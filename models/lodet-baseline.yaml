# The LO-Det paper's baseline: YOLOv3 on MobileNetV2, with separable convolutions and a gliding-vertex head.
# The authors did not release it; this is our reading. It keeps LO-Det's backbone and recipe.
base: lodet-gliding.yaml

head:
  - [maps.2, 1, Pointwise, [512]]
  - [-1, 1, SpatialPointwise, [1024]]
  - [-1, 1, Pointwise, [512]]
  - [-1, 1, SpatialPointwise, [1024]]
  - route5:   [-1, 1, Pointwise, [512]]
  - out5:     [-1, 1, SpatialPointwise, [1024]]

  - [route5, 1, Pointwise, [256]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, maps.1], 1, Concat, [1]]
  - [-1, 1, Pointwise, [256]]
  - [-1, 1, SpatialPointwise, [512]]
  - [-1, 1, Pointwise, [256]]
  - [-1, 1, SpatialPointwise, [512]]
  - route4:   [-1, 1, Pointwise, [256]]
  - out4:     [-1, 1, SpatialPointwise, [512]]

  - [route4, 1, Pointwise, [128]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, maps.0], 1, Concat, [1]]
  - [-1, 1, Pointwise, [128]]
  - [-1, 1, SpatialPointwise, [256]]
  - [-1, 1, Pointwise, [128]]
  - [-1, 1, SpatialPointwise, [256]]
  - [-1, 1, Pointwise, [128]]
  - out3:     [-1, 1, SpatialPointwise, [256]]

  - detect:   [[out3, out4, out5], 1, DSCHead, [nc, form, squash]]
