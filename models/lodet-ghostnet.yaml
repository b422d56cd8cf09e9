# LO-Det on GhostNet.
base: lodet.yaml
variables: {network: ghostnet_100}
