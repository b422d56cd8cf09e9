# LO-Det with its neck at 0.75 times the usual width.
base: lodet.yaml
width_multiple: 0.75
