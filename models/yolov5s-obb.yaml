# The ML-Det paper's baseline: stock YOLOv5s with the CSL head.
base: mldet-step1.yaml
drop: [out5, t4_conv, t4_up, t4_join, t4, out4, t3_conv, t3_up, t3_join, t3, out3]
replace:
  pyramid: [-1, 1, SPPF, [512, 5]]
  n5_down: [-1, 1, Conv, [256, 3, 2]]
  n5_join: [[-1, lateral5], 1, Concat, [1]]
  detect:  [[n3, n4, n5], 1, CSLHead, [nc]]
