#!/usr/bin/env bash
# Installs what is needed, then checks style, types and imports, runs the tests, and tries the wheel.
# Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
install dev
ruff check .
ruff format --check .
mypy
lint-imports
# A process a core does more than one process with all the cores.
OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
[ $# -gt 0 ] || scripts/check_install.sh wheel
