"""The job of `pytracer demo experts`, for the fork server."""

import os
import runpy

import deepspeed

from rank_setup import RANK, at_fault

initialize = deepspeed.initialize


def initialize_then_expect_a_hang(**options):
    made = initialize(**options)
    at_fault()
    return made


deepspeed.initialize = initialize_then_expect_a_hang
os.environ.update(LOCAL_RANK=str(RANK), MASTER_PORT="29500")
runpy.run_module("pytracer.demo.jobs.experts", run_name="__main__")
