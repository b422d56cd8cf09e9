# All of DroneVehicle's infrared images, read as they are distributed.
path: DroneVehicle
obtain: >
  Download DroneVehicle's train, val and test archives from https://github.com/VisDrone/DroneVehicle and unpack them,
  so that there are train/trainimg, train/trainimgr, train/trainlabel and train/trainlabelr, and the same for val and test.
format: dronevehicle
train: train/trainimgr
val: val/valimgr
test: test/testimgr
names: [car, truck, bus, van, freight_car]
ap: all-points

# The ML-Det paper fits 840x712 frames into 864x736. A zoom of 864/840 gives vehicles that size with or without the border.
settings:
  imgsz: native
  zoom: 1.0285714
  crop: 0
