"""No token, key or password reaches a trace."""

import random
import shlex
import string
import sys

import pytest

from pytracer.capture.redaction import redact_command, relevant_environment
from support.hangs import report_saying, running

COMMANDS = [
    "train.py --hf_token {s}",
    "train.py --hf-token={s}",
    "train.py --hub_token {s} --lr 1",
    "train.py --api-key {s}",
    "train.py --apiKey={s}",
    "train.py --accessToken {s}",
    "train.py --authtoken={s}",
    "train.py --wandb_key {s}",
    "train.py --db-password '{s} {s}'",
    "train.py --password=-{s}",
    "train.py --client_secret {s}",
    "train.py --aws_secret_access_key {s}",
    "train.py logger.api_key={s}",
    "train.py +wandb.token={s}",
    "train.py --data https://user:{s}@example.com/x",
    "train.py --data 'https://example.com/x?a=1&sig={s}'",
    "train.py --data 'https://example.com/x?X-Amz-Signature={s}'",
    "train.py --store redis://:{s}@example.com",
    """train.py --config '{{"lr": 1, "token": "{s}"}}'""",
    """train.py --config "{{'password': '{s}'}}" """,
    "train.py --model hf_{s}",
    "train.py --note sk-{s}",
    "train.py --header 'Authorization: Bearer {s}'",
    "env HF_TOKEN={s} train.py",
    "srun --export=ALL,WANDB_API_KEY={s} train.py",
    "docker run -e AWS_SECRET_ACCESS_KEY={s} image",
    "sh -c 'export HF_TOKEN={s}; train.py'",
    "sh -c 'wandb login {s} && train.py'",
    """sh -c 'train.py --password "{s} {s}"'""",
    "sh -c 'mysql -u me -p{s} db'",
    "mysql -u me -p{s} db",
    "curl -u me:{s} example.com",
    "sshpass -p {s} ssh node1",
]


def secret(seed):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=24))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_secret_in_a_command_is_hidden(command):
    for planted in map(secret, range(20)):
        words = shlex.split(command.format(s=planted))

        redacted = redact_command(words)

        assert planted[:8] not in " ".join(redacted)
        assert (len(redacted), redacted[0]) == (len(words), words[0])


def test_what_explains_a_hang_is_kept():
    command = shlex.split(
        "torchrun --rdzv-endpoint node0:29500 --rdzv_id 7 train.py --tokenizer bert "
        "--max_tokens 512 --use_auth_token --preprocessing_num_workers 16"
    )

    assert redact_command(command) == command


def test_only_variables_that_bear_on_a_hang_are_kept():
    environment = {
        "HF_TOKEN": "a",
        "MY_SETTING": "b",
        "NCCL_API_KEY": "c",
        "NCCL_DEBUG": "INFO",
        "https_proxy": "http://me:d@proxy:80",
    }

    assert relevant_environment(environment) == {
        "NCCL_API_KEY": "***",
        "NCCL_DEBUG": "INFO",
        "https_proxy": "http://***@proxy:80",
    }


def test_no_byte_of_a_real_trace_holds_one(tmp_path):
    planted, traces = secret(0), tmp_path / "traces"
    code = "import subprocess, sys; subprocess.run(['sh', '-c', 'sleep 600; :', *sys.argv[1:]])"
    env = {"HF_TOKEN": planted, "TORCH_HUB_PASSWORD": planted, "NCCL_DEBUG": "VERSION"}

    command = [sys.executable, "-c", code, "--token", planted]
    with running(command, traces, "--stall-after", 1, env=env) as job:
        report_saying(traces, "its child sleep")

    written = b"".join(path.read_bytes() for path in traces.iterdir())
    assert b"--token" in written and b"NCCL_DEBUG" in written
    assert planted.encode() not in written and planted not in job.output
