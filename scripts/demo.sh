#!/usr/bin/env bash
# demo.sh [SOURCE]: installs what is needed, and runs the bundled weights on your file, or else on a rendered clip.
set -euo pipefail
keys=()
if [ $# -gt 0 ]; then
    case "$1" in /*) keys=("source=$1") ;; *) keys=("source=$PWD/$1") ;; esac
    shift
fi
source "$(dirname "$0")/environment.sh"
install
yolo-obb demo ${keys[@]+"${keys[@]}"} "$@"
