#!/bin/bash
# sbatch --nodes=8 --ntasks-per-node=32 job.sbatch ./solver ARG...
set -e

datctl run datctl check
datctl run mpiexec.hydra -bootstrap slurm "$@"
