# The baseline with the upright head, as the paper runs it on DIOR.
base: lodet-baseline.yaml
variables: {form: upright}
nc: 20
