# LO-Det with the upright head, for DIOR.
base: lodet.yaml
variables: {form: upright}
nc: 20
