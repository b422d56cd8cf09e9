# DOTA v1.0 in the LO-Det paper's tiles. As in its code, tiles without objects are left out.
base: dota.yaml
path: DOTA-800
prepare: {method: tiles, source: dota-scenes.yaml, empty_tiles: false}

settings:
  imgsz: 800
  tile: 800
  tile_overlap: 150
