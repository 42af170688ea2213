#!/usr/bin/env bash
# VNN-COMP's first script: install_tool.sh v1
# Installs into .venv in the repository's root. Set PYTHON to choose the interpreter (3.11 or later).
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
expect_arguments 1 "v1" "$@"

"${PYTHON:-python3}" -m venv "$ROOT/.venv"
"$ROOT/.venv/bin/python" -m pip install "$ROOT"
# The first run compiles the kernels, which must not count against an instance.
hybrid-verifier demo
