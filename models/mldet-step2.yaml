# Ablation: YOLOv5s-obb + TCFPN + LKC-INVO.
base: mldet-step3.yaml
replace:
  n3: [-1, 1, C3, [128, False]]
  n4: [-1, 1, C3, [256, False]]
  n5: [-1, 1, C3, [512, False]]
