"""DDP under torchrun, mpirun or srun."""

import os

from training import STEPS, train_ddp

VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
rank, size = next(names for names in VARIABLES if names[0] in os.environ)
train_ddp(int(os.environ[rank]), int(os.environ[size]), steps=int(os.environ.get("STEPS", STEPS)))
