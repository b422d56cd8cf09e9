# UCAS-AOD as it is distributed: one pool of images, with no split.
path: UCAS-AOD
obtain: >
  Download UCAS-AOD (https://github.com/ming71/UCAS-AOD-benchmark links to it) and unpack it, so that there are CAR and
  PLANE folders of images and their text files.
format: ucas-aod
train: [CAR, PLANE]
names: [car, plane]
aliases: {airplane: plane}
ap: all-points

# Whole images at their own size, as in the ML-Det paper.
settings:
  imgsz: native
  crop: 0
