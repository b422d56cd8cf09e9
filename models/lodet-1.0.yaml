# LO-Det with its neck at 1.0 times the usual width.
base: lodet.yaml
width_multiple: 1.0
