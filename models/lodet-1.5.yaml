# LO-Det with its neck at 1.5 times the usual width.
base: lodet.yaml
width_multiple: 1.5
