"""The plan, the tournament, the cards and the wire of `doctor --cluster`."""

import math
import random
import socket

import pytest

from pytracer import PytracerError
from pytracer.cluster import local, network, wire
from pytracer.cluster.npu_links import npu_links
from pytracer.cluster.plan import plan_of
from pytracer.cluster.tournament import blame, tournament

VARIABLES = {"NNODES": "4", "NODE_RANK": "3", "MASTER_ADDR": "head", "MASTER_PORT": "1234"}
SLURM = {"SLURM_STEP_NUM_NODES": "9", "SLURM_NODEID": "2", "SLURM_STEP_NODELIST": "g[03-07,9],h1"}


@pytest.mark.parametrize(
    ("command", "environment", "expected"),
    [
        ("", VARIABLES, (4, 3, "head:1234", 0)),
        ("", SLURM, (9, 2, "g03:29500", 0)),
        ("llamafactory-cli train a.yaml", SLURM | {"NNODES": "2"}, (2, 0, "127.0.0.1:29500", 0)),
        ("torchrun train.py", VARIABLES, (1, 0, "127.0.0.1:29500", 1)),
        (
            "torchrun --nnodes=2 --node_rank 1 --master-addr a --nproc-per-node 8",
            {},
            (2, 1, "a:29500", 8),
        ),
        (
            "python -m torch.distributed.run --nnodes 2:4 --rdzv-backend c10d --rdzv-endpoint a",
            {},
            (2, None, "a:29400", 1),
        ),
        (
            "accelerate launch --num_machines 2 --machine_rank 1 --main_process_ip a",
            {},
            (2, 1, "a:29500", 0),
        ),
    ],
)
def test_the_plan(command, environment, expected):
    plan = plan_of(command.split(), environment)

    assert (plan.nodes, plan.node_rank, plan.endpoint, plan.per_node) == expected


def test_a_setting_that_is_no_number_is_refused():
    with pytest.raises(PytracerError, match="the node rank must be a number"):
        plan_of([], {"NODE_RANK": "$RANK"})


@pytest.mark.parametrize("size", [3, 4, 5, 7, 8, 13, 100, 1000])
def test_a_bad_member_is_found_in_few_rounds_and_nobody_else_is_blamed(size):
    chance = random.Random(size)
    for bad in [set(), *({chance.randrange(size)} for _ in range(20)), set(range(size))]:
        rounds = []

        def play(pairs, bad=bad, rounds=rounds):
            rounds.append([member for pair in pairs for member in pair])
            return [bad.isdisjoint(pair) for pair in pairs]

        culprits, _ = blame(tournament(size, play))

        assert set(culprits) == (bad if len(bad) < size else set())
        assert len(rounds) <= math.ceil(math.log2(size)) + 3
        assert all(len(set(members)) == len(members) for members in rounds)


def test_a_bad_link_blames_neither_end():
    assert blame(tournament(8, lambda pairs: [pair != (4, 6) for pair in pairs])) == ([], [(4, 6)])


@pytest.mark.parametrize(
    ("visible", "ranks", "state", "said"),
    [
        ("0,2", 2, "ok", "2 NPUs, healthy and idle"),
        ("0,1", 2, "note", "NPU 1 is Warning"),
        ("0,3", 2, "FAILED", "NPU 3 is Critical"),
        ("0,7", 2, "FAILED", "lists NPU 7, which is not there"),
        ("0,0", 2, "FAILED", "2 ranks have 1 NPUs"),
        ("0,2", 4, "FAILED", "4 ranks have 2 NPUs"),
    ],
)
def test_the_list_of_cards(visible, ranks, state, said):
    healths = "OK", "Warning", "OK", "Critical"
    devices = [{"id": f"npu:{n}", "health": own, "pids": []} for n, own in enumerate(healths)]
    environment = {"ASCEND_RT_VISIBLE_DEVICES": visible}

    (result,) = local.cards({"devices": devices, "problem": ""}, "hccl", ranks, environment)

    assert result.state == state and said in result.text


def test_npu_links_from_a_stand_in_tool(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert npu_links(["0"], 2)[0].state == "not checked"
    answers = '1-link) echo "link status: DOWN";; ?-link) echo "link status: UP";; '
    answers += '*) echo "dev_id:$2, tls switch[$2](0:disable, 1:enable)";;'
    (tool := tmp_path / "hccn_tool").write_text(f"#!/bin/sh\ncase $2$3 in {answers} esac\n")
    tool.chmod(0o755)

    result, tls = npu_links(["0", "1"], 2)

    assert (result.state, result.text, tls) == ("FAILED", "the port of NPU 1 is down", ["0", "1"])


@pytest.mark.parametrize(
    ("library", "setting", "expected"),
    [
        ("nccl", "", "ib0"),
        ("nccl", "e", "eth1"),
        ("nccl", "=eth", None),
        ("nccl", "^lo,docker", "eth1"),
        ("hccl", "", "bond0"),
        ("gloo", "eth", None),
    ],
)
def test_the_interface_that_a_library_takes(monkeypatch, library, setting, expected):
    names = "lo", "docker0", "eth1", "ib0", "bond0"
    monkeypatch.setattr(network, "addresses", lambda: [wire.Address(name, "") for name in names])

    chosen = network.chosen_by(library, {network.variable_of(library): setting})

    assert (chosen and chosen.interface) == expected


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\xff\xff\xff",
        b"\0\0\0\x04\x80\x04N.",
        b'\0\0\0\x1d{"type": "Dial", "targets":7}',
        b"\0\0\xff\xff" + b"[" * 0xFFFF,
        b"\0\0\0\x09{",
    ],
    ids=["huge", "pickle", "wrong type", "deep", "cut off"],
)
def test_only_plain_data_of_bounded_size_is_taken_from_a_peer(data):
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(OSError):
        theirs.sendall(data)
        wire.receive(ours, wire.Order, 0.2)
