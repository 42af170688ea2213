#!/usr/bin/env bash
# VNN-COMP's untimed step: prepare_instance.sh v1 CATEGORY MODEL SPEC
# Fails for a model that cannot be read, which tells the competition to skip the instance.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
expect_arguments 4 "v1 CATEGORY MODEL SPEC" "$@"

hybrid-verifier inspect --output 0 -- "$3"
