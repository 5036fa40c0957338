"""DDP in two Ray actors. The arguments are NAME=VALUE settings for their runtime environment."""

import os
import sys

import ray


@ray.remote(num_cpus=1)
class Worker:
    def train(self, rank):
        from training import train_ddp

        with open(f"{os.environ['SCRATCH']}/rank{rank}.out", "w") as output:
            os.dup2(output.fileno(), 1)  # Ray forwards output late, or not at all
        train_ddp(rank, 2)


settings = dict(argument.split("=", 1) for argument in sys.argv[1:])
ray.init(
    address="local",
    num_cpus=2,
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=100 << 20,
    runtime_env={"env_vars": {**settings, "PYTHONPATH": os.path.dirname(__file__)}},
    _node_ip_address="127.0.0.1",
    _temp_dir=os.environ["SCRATCH"],
)
workers = [Worker.remote() for _ in range(2)]
ray.get([worker.train.remote(rank) for rank, worker in enumerate(workers)])
for rank in range(2):
    with open(f"{os.environ['SCRATCH']}/rank{rank}.out") as output:
        print(output.read())
