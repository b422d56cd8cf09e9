# DIOR-R: the same images as DIOR, with oriented boxes.
base: dior.yaml
labels: Annotations/Oriented Bounding Boxes
ap: 11-point  # as MMRotate scores it

settings:
  imgsz: 800
  val: false  # the test set must not choose the weights
