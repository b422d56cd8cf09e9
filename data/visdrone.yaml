# VisDrone2019-DET, read as it is distributed: tilted drone views with upright boxes. Only its motor vehicles are used.
path: VisDrone
obtain: >
  Download the trainset and valset of "Object Detection in Images" from https://github.com/VisDrone/VisDrone-Dataset and
  unpack them, so that there are VisDrone2019-DET-train and VisDrone2019-DET-val folders, each with images and annotations.
format: visdrone
train: VisDrone2019-DET-train/images
val: VisDrone2019-DET-val/images
test: VisDrone2019-DET-test-dev/images
names: [car, van, bus, truck, motorcycle]
ignore: [pedestrian, people, bicycle, tricycle, awning-tricycle]
