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
pytest "$@"
[ $# -gt 0 ] || scripts/check_install.sh wheel
