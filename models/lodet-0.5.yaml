# LO-Det with its neck at 0.5 times the usual width.
base: lodet.yaml
width_multiple: 0.5
