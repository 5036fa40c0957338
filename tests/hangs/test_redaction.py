"""No token, key or password reaches a trace."""

import base64
import gzip
import random
import re
import shlex
import string
import sys
from unittest import mock

import pyarrow.parquet as pq
import pytest

from pytracer.cli import main
from pytracer.common.redaction import redact_command, relevant_environment
from pytracer.trace.process import Event
from support.hangs import report_saying, running
from support.logs import timeout, traceback
from support.synthetic import world, write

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
    "train.py --notify https://hooks.slack.com/services/T0123/B0456/{s}",
    "train.py --notify https://open.feishu.cn/open-apis/bot/v2/hook/0{s}",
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


def log_with(planted, directory):
    url = f"https://bob:{planted}@data.example/x?token={planted}"
    lines = [
        f"+ torchrun --nproc-per-node 2 train.py --api-key {planted}\n",
        f"export NCCL_AUTH_TOKEN={planted}\n",
        traceback(1, f"HTTPError: 401 for {url} with hf_{planted}"),
        timeout(0).replace("\n", f" password={planted}\n"),
    ]
    directory.mkdir()
    (directory / "job.log").write_text("".join(lines))


def trace_with(planted, directory):
    """As a release that knew fewer secrets stored it."""
    ranks = world(2)
    webhook = f"https://hooks.slack.com/services/T0123/B0456/{planted}"
    ranks[0].event("process", command=["train.py", f"--notify={webhook}"])
    ranks[0].event("label", id=7, text=f"load s3://key:{planted}@bucket")
    ranks[0].update(0, label=7)
    ranks[0].event("warning", text=f"Authorization: Bearer {planted}")
    ranks[0].fail(ranks[0].block(), f"Connection closed by peer redis://:{planted}@store")
    ranks[1].raises(f"OSError: cannot post to {webhook}")
    with mock.patch("pytracer.trace.event._redact_text", str):
        for rank in ranks:
            rank.events = [
                Event(e.name, e.time_ns, e.json.replace("***", planted)) for e in rank.events
            ]
        paths = write(directory, ranks)
    assert planted.encode() in paths[1].read_bytes()


def everything_in(path):
    if path.is_dir():
        return b"".join(map(everything_in, path.iterdir()))
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist()).encode()
    packed = re.findall(rb"H4sI[\w+/=]+", data := path.read_bytes())
    return data + b"".join(gzip.decompress(base64.b64decode(part)) for part in packed)


@pytest.mark.parametrize("source", [log_with, trace_with])
def test_no_output_holds_a_secret_of_any_source(tmp_path, capsys, source):
    planted, given, out = secret(1), tmp_path / "given", tmp_path / "out"
    source(planted, given)

    main(["analyze", str(given), "--html", str(out / "page.html")])
    main(["analyze", str(given), "--json"])
    main(["watch", str(given), "--once"])
    for form in ("arrow", "parquet", *["perfetto"] * (source is trace_with)):
        assert main(["export", str(given), "--format", form, "-o", str(out / f"it.{form}")]) == 0

    printed = "".join(capsys.readouterr())
    assert "RANK DIED: rank 1" in printed and "***" in printed
    assert planted not in printed and planted.encode() not in everything_in(out)
