"""Submits a job to Slurm, and waits for it."""

import subprocess
import sys

subprocess.run(["srun", *sys.argv[1:]], check=True)  # here
