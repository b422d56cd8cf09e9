# The CSA-DRF ablation with the upright head, as the paper runs it on DIOR.
base: lodet-csa-drf.yaml
variables: {form: upright}
nc: 20
