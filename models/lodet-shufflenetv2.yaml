# LO-Det on ShuffleNetV2, with torchvision's ImageNet weights.
base: lodet.yaml
variables: {network: shufflenet_v2_x1_0}
