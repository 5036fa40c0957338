import json
import os
import signal

import pytest

from support import frameworks
from support.stacks import (
    STACK_JOBS,
    assert_healthy,
    assert_stall_is_named,
    assert_unchanged_and_healthy,
    await_report,
    await_step,
    results,
    running,
    torchrun,
    traced,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]


@pytest.fixture
def offline(tmp_path):
    return {"HF_HUB_OFFLINE": 1, "HF_DATASETS_OFFLINE": 1, "HF_HOME": tmp_path / "hub"}


def test_trainer(offline, tmp_path):
    command = torchrun(frameworks.hugging_face() / "python", STACK_JOBS / "trainer.py")

    assert_unchanged_and_healthy(command, tmp_path / "good", offline)
    assert_stall_is_named(traced(command, tmp_path / "bad"), tmp_path / "bad", offline)


class LlamaFactory:
    """Full fine-tuning of a tiny model, through its own command, which starts torchrun."""

    def __init__(self, directory, offline):
        self._directory, self._bin = directory, frameworks.hugging_face()
        path = f"{self._bin}:{os.environ['PATH']}"
        self.env = {**offline, "PATH": path, "FORCE_TORCHRUN": 1, "NPROC_PER_NODE": 2}
        torchrun_here = self._bin / "torchrun"  # the inherited one would start another Python
        torchrun_here.write_text(
            f'#!/bin/sh\nexec {self._bin}/python -m torch.distributed.run "$@"'
        )
        torchrun_here.chmod(0o755)
        results([self._bin / "python", STACK_JOBS / "tiny_llama.py", directory / "model"], offline)
        sums = [{"instruction": f"{n} + 1", "input": "", "output": f"{n + 1}"} for n in range(32)]
        (directory / "sums.json").write_text(json.dumps(sums))
        (directory / "dataset_info.json").write_text('{"sums": {"file_name": "sums.json"}}')

    def command(self, name, steps=4):
        settings = {
            "model_name_or_path": f"{self._directory}/model",
            "dataset_dir": str(self._directory),
            "output_dir": f"{self._directory}/{name}",
            "dataset": "sums",
            "template": "default",
            "stage": "sft",
            "finetuning_type": "full",
            "do_train": True,
            "max_steps": steps,
            "logging_steps": 1,
            "per_device_train_batch_size": 2,
            "preprocessing_num_workers": 2,
            "overwrite_cache": True,
            "use_cpu": True,
            "ddp_backend": "gloo",
            "report_to": "none",
        }
        (self._directory / f"{name}.yaml").write_text(json.dumps(settings))
        return [self._bin / "llamafactory-cli", "train", self._directory / f"{name}.yaml"]

    def losses(self, name):
        state = json.loads((self._directory / name / "trainer_state.json").read_text())
        return [entry["loss"] for entry in state["log_history"] if "loss" in entry]


def test_llama_factory(offline, tmp_path):
    factory = LlamaFactory(tmp_path, offline)

    results(factory.command("untraced"), factory.env)
    results(traced(factory.command("traced"), tmp_path / "good"), factory.env)
    assert len(factory.losses("untraced")) == 4
    assert factory.losses("traced") == factory.losses("untraced")
    assert_healthy(tmp_path / "good")

    with running(traced(factory.command("long", 10**6), tmp_path / "bad"), factory.env) as job:
        trace = await_step(job, tmp_path / "bad", 3)
        os.kill(trace.ranks[1].header.pid, signal.SIGSTOP)
        report = await_report(job, tmp_path / "bad", lambda report: "SIGCONT" in str(report))
    assert (report.verdict.kind, report.verdict.culprits) == ("host_stall", (1,)), report
