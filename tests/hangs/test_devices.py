"""Device health from stand-in tools, and who is blamed for a sick card."""

import os

import pytest

from pytracer.probe.devices import read_devices
from pytracer.probe.npu_smi import parse_npu_smi
from support.synthetic import report_of, world

NPU_SMI = """
| NPU   Name       | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip             | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
| 0     910B3      | OK            | 93.6        39                0    / 0             |
| 0                | 0000:C1:00.0  | 0           0    / 0          3161 / 65536         |
| 1     910B3      | Warning       | 90.1        40                0    / 0             |
| 0                | 0000:C2:00.0  | 0           0    / 0          3161 / 65536         |
| NPU     Chip     | Process id    | Process name             | Process memory(MB)      |
| 1       0        | 4312          | python                   | 110                     |
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def report_from(tool, seconds=60):
    return next(report for report in read_devices(seconds) if report["tool"] == tool)


def test_npu_smi_gives_each_cards_health_and_processes():
    devices = parse_npu_smi(NPU_SMI.splitlines())

    assert [(d["id"], d["health"], d["pids"]) for d in devices] == [
        ("npu:0", "OK", []),
        ("npu:1", "Warning", [4312]),
    ]


def test_nvidia_smi_gives_each_cards_health_and_processes(install):
    cards = "0, GPU-a, T4, 0, 40\n1, GPU-b, T4, 3, 41\n2, GPU-c, T4, [N/A], [GPU requires reset]"
    install("nvidia-smi", f"case $1 in --query-gpu*) echo '{cards}';; *) echo 'GPU-b, 77';; esac")

    assert [(d["health"], d["pids"]) for d in report_from("nvidia-smi")["devices"]] == [
        ("OK", []),
        ("3 uncorrected ECC errors", [77]),
        ("GPU requires reset", []),
    ]


def test_a_tool_that_hangs_is_given_up_on(install):
    install("npu-smi", "sleep 600")

    assert report_from("npu-smi", 0.3)["problem"] == "npu-smi did not answer in 0.3 s"


DUO = """
| 32768   310P3    | Alarm         | NA          52                0     / 0            |
| 0       2        | 0000:81:00.0  | 0           1839 / 44280                           |
| 32768   310P3    | OK            | NA          50                0     / 0            |
| 1       3        | 0000:81:00.0  | 0           1102 / 43693                           |
| NPU     Chip     | Process id    | Process name             | Process memory(MB)      |
| 32768   0        | 1002          | python                   | 110                     |
"""


def test_a_card_with_a_long_id_and_two_chips_keeps_its_own_health():
    ranks = world(4)
    devices = parse_npu_smi([*NPU_SMI.splitlines()[:7], *DUO.splitlines()])
    ranks[0].event("devices", devices=devices)

    verdict = report_of(hang_without(2, ranks)).verdict

    healths = [(device["id"], device["health"]) for device in devices]
    assert healths == [("npu:0", "OK"), ("npu:1", "Warning"), ("npu:2", "Alarm"), ("npu:3", "OK")]
    assert (verdict.kind, verdict.culprits) == ("device_fault", (2,))
    assert verdict.next_steps[1].endswith("-i 32768 -c 0")


def on_communicators(devices, layer, stated):
    """Each rank's runtime calls its device 0, and each process started with the same variable."""
    ranks = world(4)
    ranks[0].event("devices", devices=devices)
    for rank in ranks:
        rank.event("process", environment={"CUDA_VISIBLE_DEVICES": "0,1,2,3", "LOCAL_RANK": "0"})
        rank.join("comm", range(4), layer=layer, device=0, **stated(rank.rank))
    return ranks


@pytest.mark.parametrize(
    ("layer", "stated", "pids"),
    [
        ("nccl", lambda rank: {"uuid": f"GPU-{3 - rank}", "visible": str(rank)}, False),
        ("nccl", lambda rank: {"visible": str(3 - rank)}, False),
        ("hccl", lambda rank: {"card": 3 - rank}, False),
        ("hccl", lambda rank: {}, True),
    ],
    ids=["uuid", "variable set late", "container", "pid"],
)
def test_a_rank_is_tied_to_its_physical_card(layer, stated, pids):
    kind = "gpu" if layer == "nccl" else "npu"
    devices = [
        {"id": f"{kind}:{n}", "uuid": f"GPU-{n}" * (kind == "gpu"), "pids": [1003 - n] * pids}
        | {"health": "Alarm" if n == 1 else "OK"}
        for n in range(4)
    ]

    verdict = report_of(hang_without(2, on_communicators(devices, layer, stated))).verdict

    assert (verdict.kind, verdict.culprits) == ("device_fault", (2,))
    assert f"{kind.upper()} 1 of node0" in verdict.summary


@pytest.mark.parametrize("card", ["GPU2: 0000:1A:00.0", "GPU 0000:1A:00.0", "GPU00000000:1a:00.0"])
def test_a_lost_gpu_is_the_sick_card_of_the_rank_that_had_it(install, card):
    lost = f"Unable to determine the device handle for {card}: GPU is lost.  Reboot the system"
    install("nvidia-smi", f"echo '0, GPU-0, T4, 0, 40'; echo '{lost}'; exit 15")
    devices = report_from("nvidia-smi")["devices"]
    ranks = on_communicators(devices, "nccl", lambda rank: {"bus": f"0000:{0x18 + rank:X}:00.0"})

    verdict = report_of(hang_without(2, ranks)).verdict

    assert (verdict.kind, verdict.culprits) == ("device_fault", (2,))
    assert "GPU is lost" in verdict.summary


def on_cards(sick):
    ranks = world(4)
    healths = [{"id": f"npu:{n}", "health": "Warning" if n == sick else "OK"} for n in range(4)]
    ranks[0].event("devices", devices=healths, problem="")
    for rank in ranks:
        rank.event("process", device=f"npu:{rank.rank}")
    return ranks


def hang_without(absent, ranks):
    for rank in ranks:
        if rank.rank != absent:
            rank.block()
        rank.pass_time(60)
    return ranks


def test_an_absent_rank_on_a_sick_card_is_a_device_fault():
    verdict = report_of(hang_without(2, on_cards(sick=2))).verdict

    assert (verdict.kind, verdict.culprits) == ("device_fault", (2,))
    assert verdict.next_steps[0].endswith("ASCEND_RT_VISIBLE_DEVICES=0,1,3")


def test_a_rank_that_only_waits_on_a_sick_card_is_not_blamed():
    report = report_of(hang_without(1, on_cards(sick=2)))

    assert (report.verdict.kind, report.verdict.culprits) == ("missing_rank", (1,))
    assert any("NPU 2" in finding.summary for finding in report.findings)


def test_a_job_that_finishes_on_a_sick_card_is_healthy():
    ranks = on_cards(sick=2)
    for rank in ranks:
        rank.exit()

    assert report_of(ranks).verdict.kind == "healthy"
