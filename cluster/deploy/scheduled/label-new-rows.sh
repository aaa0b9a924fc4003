#!/bin/sh
# Label the rows of a growing input that no earlier run has, as a new run with its own export:
#   label-new-rows.sh MODEL DATA FOLDER [OPTIONS OF llknn predict]
set -eu
model=${1:?} data=${2:?} folder=${3:?}
shift 3
mkdir -p "$folder/runs" "$folder/labels"
name=$(date -u +%Y%m%dT%H%M%S.%NZ)

# Two runs at once would both label the same new rows, so the later one exits with 75.
exec flock --nonblock --no-fork --conflict-exit-code 75 "$folder" \
    llknn predict "$model" "$data" --out "$folder/runs/$name" --skip-done "$folder/runs" \
    --export "$folder/labels/$name.csv" "$@"
