#!/usr/bin/env bash
# Installs what is needed, then checks style, types and imports, and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
install dev
ruff check .
ruff format --check .
mypy
lint-imports
pytest "$@"
