# LO-Det on Darknet53, with ordinary convolutions in the neck: the paper's largest model.
base: lodet-darknet53.yaml
variables: {separable: false}
