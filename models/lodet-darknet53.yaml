# LO-Det on Darknet53.
base: lodet.yaml
variables: {network: darknet53}
