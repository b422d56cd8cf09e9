# Ablation: YOLOv5s-obb + TCFPN.
base: mldet-step2.yaml
replace:
  down5: [-1, 1, Conv, [512, 3, 2]]
