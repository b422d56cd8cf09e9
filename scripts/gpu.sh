#!/usr/bin/env bash
# gpu.sh DATA [PEER_PT]: the tests that need a GPU, then its benchmarks, with the Python that is on the PATH.
set -euo pipefail
root="$(dirname "$0")/.."
python -c "import torch; print(torch.cuda.get_device_name())"
python -m pytest "$root/tests" -m gpu
for model in mldet.yaml lodet.yaml fastdet-vehicles.safetensors ${2:+"$2"}; do
    python -m yolo_obb benchmark "model=$model" runtime=pytorch device=0 imgsz=640,640
done
python -m yolo_obb train model=fastdet.yaml "data=$1" device=0 batch=192 time=0.03
if [ $# -gt 1 ]; then
    python "$root/scripts/compare.py" train "$1" --minutes 5 --shares 1
fi
