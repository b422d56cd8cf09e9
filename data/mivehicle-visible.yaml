# The visible-light half of the same pairs as mivehicle.yaml, with their own labels.
base: mivehicle.yaml
train: visible/train/images
val: visible/val/images
test: visible/test/images
