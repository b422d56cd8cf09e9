#!/usr/bin/env bash
# Installs what is needed, trains a small model on rendered scenes, and annotates a rendered clip.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
install
yolo-obb demo "$@"
