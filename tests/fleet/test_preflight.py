"""`doctor --cluster` with real torch, on nodes in network namespaces."""

import sys

import pytest

from support.environments import need_program
from support.networks import linked_nodes, switched_nodes
from support.preflight import doctor
from support.processes import started

slow = pytest.mark.slow


@pytest.fixture
def nodes():
    with linked_nodes() as made:
        yield made


def block(node, ports):
    need_program("nft", "nftables")
    chain = f"chain in {{ type filter hook input priority 0; iifname link0 {ports} drop; }}"
    node.do("nft", f"table ip wall {{ {chain}; }}")


def failure(outcomes):
    """Every node fails, and tells the same."""
    assert {code for code, _ in outcomes} == {1}
    assert len({text.rpartition("meeting")[2] for _, text in outcomes}) == 1
    return outcomes[-1][1]


def test_sound_nodes_pass_and_the_analysers_warnings_are_notes(nodes):
    settings = {"OMP_PROC_BIND": "true", "NCCL_ALGO": ["Ring", "Tree"], "NPROC_PER_NODE": 2}

    for code, text in doctor(nodes, "--deadline", 100, **settings):
        assert code == 0 and "FAILED" not in text
        assert "ok all nodes an all_reduce over 4 ranks works" in text
        assert "note settings With OMP_PROC_BIND=true, every rank and forked worker" in text
        assert "NCCL_ALGO is Ring on node0; NCCL_ALGO is Tree on node1" in text


@slow
def test_a_wrong_interface_is_named_and_its_cure_is_tried(nodes):
    for index, node in enumerate(nodes):
        node.ip("link", "add", "name", "side0", "type", "bridge")
        node.ip("link", "add", "name", "v0", "up", "master", "side0", "type", "veth", "peer", "v1")
        node.ip("link", "set", "v1", "up")
        node.ip("address", "add", f"198.51.100.{index + 1}/24", "dev", "side0")
        node.ip("link", "set", "side0", "up")

    text = failure(doctor(nodes, GLOO_SOCKET_IFNAME="side0"))

    assert "gloo on node1 would use side0 (198.51.100.2), which node0 cannot reach" in text
    assert "It works with GLOO_SOCKET_IFNAME=link0 on node0" in text


@slow
def test_an_interface_that_one_node_lacks(nodes):
    text = failure(doctor(nodes, GLOO_SOCKET_IFNAME=["link0", "eth9"]))

    assert "GLOO_SOCKET_IFNAME=eth9 matches no interface that is up" in text
    assert "It works with GLOO_SOCKET_IFNAME=link0 on node1" in text


@slow
def test_a_blocked_master_port(nodes):
    block(nodes[0], "tcp dport 29500")

    assert "node1 cannot reach port 29500 of the master" in failure(doctor(nodes))


@slow
def test_a_firewall_that_lets_only_the_master_port_through(nodes):
    block(nodes[0], "tcp dport != 29500 tcp flags syn / syn,ack")

    text = failure(doctor(nodes))

    assert "FAILED firewall node1 cannot reach port" in text and "not checked all nodes" in text


@slow
def test_a_master_port_that_is_taken(nodes):
    hold = "import socket, time; s = socket.create_server(('', 29500)); time.sleep(600)"

    with started([*nodes[0].boot, sys.executable, "-c", hold]):
        text = failure(doctor(nodes))

    assert "on node0: the master cannot listen on port 29500" in text
    assert "cannot reach" not in text


@slow
@pytest.mark.parametrize(
    ("ranks", "said"),
    [
        ([0, 0], "2 launchers claim node rank 0 (node0 is node 0, node1 is node 0)"),
        ([0, 2], "node rank 2 is out of range for 2 nodes"),
        ([1, 0], "192.0.2.1 is node0, which is node 1, not node 0"),
    ],
)
def test_a_wrong_node_rank(nodes, ranks, said):
    assert said in failure(doctor(nodes, NODE_RANK=ranks))


@slow
def test_nodes_that_never_meet_still_report(nodes):
    (first, master), (second, other) = doctor(nodes, "--wait", 8, MASTER_PORT=[29500, 29600])

    assert (first, second) == (1, 1)
    assert "1 of 2 nodes came to 192.0.2.1:29500 in 8 s; node 1 did not" in master
    assert "192.0.2.1:29600 was not reached in 8 s: Connection refused" in other
    assert "ok torch" in other and "not checked collectives" in other


@slow
def test_a_slow_link_is_a_note_on_its_node():
    with switched_nodes(4) as nodes:
        shaping = "root", "tbf", "rate", "20mbit", "burst", "32kb", "latency", "200ms"
        nodes[2].do("tc", "qdisc", "add", "dev", "link0", *shaping)

        code, text = doctor(nodes, "--deadline", 60)[0]

    assert code == 0 and text.count("is slow") == 1
    assert "note pairs the link of node2 is slow" in text
