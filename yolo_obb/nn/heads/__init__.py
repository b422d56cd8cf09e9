"""The detection heads.

Importing a file registers its heads. No code outside this package asks which head a model has.
"""

from yolo_obb.nn.heads import anchor_free, csl, direct, dsc
