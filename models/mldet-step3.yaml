# Ablation: YOLOv5s-obb + TCFPN + LKC-INVO + C2f-ContextGuided, which is ML-Det without Assemble-Disperse.
base: mldet.yaml
replace:
  out5: [-1, 1, nn.Identity, []]
  out4: [-1, 1, nn.Identity, []]
  out3: [-1, 1, nn.Identity, []]
