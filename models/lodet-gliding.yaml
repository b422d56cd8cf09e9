# Ablation: a gliding-vertex head, with plain sigmoids and no loss on the diagonals.
base: lodet.yaml
variables: {form: gliding, squash: sigmoid}
