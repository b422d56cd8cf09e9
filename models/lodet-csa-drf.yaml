# Ablation: the CSA-DRF neck without feature balance, so shallow maps join at their own width.
base: lodet.yaml
drop: [b4_widen, b4, b3_widen, b3]
replace:
  join4: [[u4, a4], 1, Concat, [1]]
  join3: [[u3, maps.0], 1, Concat, [1]]
