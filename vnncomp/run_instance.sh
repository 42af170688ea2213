#!/usr/bin/env bash
# VNN-COMP's timed step: run_instance.sh v1 CATEGORY MODEL SPEC RESULT_FILE SECONDS
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
expect_arguments 6 "v1 CATEGORY MODEL SPEC RESULT_FILE SECONDS" "$@"

# The competition's clock also counts start-up, so the search gets 3 s less, or half if that is more.
search=$(LC_ALL=C awk -v all="$6" 'BEGIN { print (all > 6 ? all - 3 : all / 2) }')
status=0
hybrid-verifier verify --vnnlib "$4" --result-file "$5" --timeout "$search" --arithmetic real \
    -- "$3" || status=$?
# 3 (falsified) and 4 (unknown) are answers too, and the competition takes only 0 for one.
case $status in
    3 | 4) exit 0 ;;
    *) exit "$status" ;;
esac
