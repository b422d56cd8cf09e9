# All of DroneVehicle's visible-light images, with their own labels.
base: dronevehicle.yaml
train: train/trainimg
val: val/valimg
test: test/testimg
