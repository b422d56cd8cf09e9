# UCAS-AOD dealt 755 / 302 / 453 with a seed. The ML-Det paper gives these numbers, but not its lists.
base: ucas-aod-all.yaml
path: UCAS-AOD-split
obtain:
prepare: {method: shuffle, source: ucas-aod-all.yaml}
train: train.txt
val: val.txt
test: test.txt
