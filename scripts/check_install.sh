#!/usr/bin/env bash
# check_install.sh [wheel] [git]: installs the project away from the checkout, and runs the main job there, with a home
# and an install folder that cannot be written. The dependencies are borrowed from .venv, unless CLEAN=1.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
install dev
root="$PWD" scratch="$(mktemp -d)"
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
[ $# -gt 0 ] || set -- wheel git

for kind in "$@"; do
    venv="$scratch/$kind"
    python -m venv --without-pip "$venv"
    packages="$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')"
    target="git+file://$root"
    if [ "$kind" = wheel ]; then
        python -m hatchling build --target wheel --directory "$scratch/dist" >&2
        target="$(echo "$scratch"/dist/*.whl)"
    fi
    if [ -n "${CLEAN:-}" ]; then
        python -m pip --python "$venv/bin/python" install --quiet "$target"
    else
        python -m pip --python "$venv/bin/python" install --quiet --no-deps "$target"
        # A folder on the path does not have its own .pth files read, so the checkout stays out of it.
        python -c 'import site; print(site.getsitepackages()[0])' > "$packages/borrowed.pth"
    fi
    # File modes do not bind root, so a file stands where each folder would be made.
    touch "$scratch/home"
    find "$packages/yolo_obb" -name __pycache__ -prune -exec sh -c 'rm -r "$1" && touch "$1"' sh {} \;
    chmod -R a-w "$venv"
    mkdir "$scratch/work-$kind"
    (
        cd "$scratch/work-$kind"
        unset YOLO_OBB_CACHE XDG_CACHE_HOME XDG_CONFIG_HOME
        export HOME="$scratch/home"
        "$venv/bin/python" -c 'import sys, yolo_obb; assert yolo_obb.__file__.startswith(sys.prefix)'
        "$venv/bin/yolo-obb" demo json=True | python -c 'import json, sys; assert json.load(sys.stdin)["crossings"] > 10'
        "$venv/bin/yolo-obb" info model=mldet-tiny.yaml imgsz=64 verbose=False
        test -s runs/demo/exp/track/report.html
    )
    echo "The $kind install works."
done
