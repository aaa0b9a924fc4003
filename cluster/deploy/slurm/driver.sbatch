#!/bin/sh
# Any llknn command as one job, with a thread for each allocated core:
#   sbatch driver.sbatch evaluate DATA --out RUN
# Submit it again after a timeout or a node failure: the run resumes.
#SBATCH --job-name=llknn
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue

exec llknn "$@"
