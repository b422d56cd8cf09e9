# The infrared half of 3,000 pairs drawn from DroneVehicle. It approximates the ML-Det paper's unpublished subset.
base: dronevehicle.yaml
path: MiVehicle
obtain:
prepare: {method: mivehicle, source: dronevehicle.yaml}
format: dota
train: infrared/train/images
val: infrared/val/images
test: infrared/test/images
