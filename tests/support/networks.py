"""Private networks, for programs that listen on every interface and for links that can be cut."""

import contextlib
import os
import shlex
import uuid

import pytest

from support.environments import CACHE, check, need_program

# getaddrinfo gives no IPv4 answer on a host whose only address is 127.0.0.1.
_LOOPBACK_UP = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
_CONTAINER = ("unshare", "--uts", "--pid", "--mount-proc", "--kill-child")
_OWN_HOST = 'hostname "$0" && mount -t tmpfs tmpfs /dev/shm && exec "$@"'


def on_loopback_only(command):
    """The command, in a network that ends with it. Even torchrun listens on every interface."""
    need_program("ip", "iproute2")
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", *as_root, "--net", "sh", "-c", _LOOPBACK_UP, "sh", *command]


class Node:
    """A network namespace. A command behind `boot` has its own host name, pids and /dev/shm."""

    def __init__(self, index):
        self.name = f"pytracer-{uuid.uuid4().hex[:8]}"
        self.host, self.address = f"node{index}", f"192.0.2.{index + 1}"
        self.boot = [
            "ip",
            "netns",
            "exec",
            self.name,
            *_CONTAINER,
            "sh",
            "-c",
            _OWN_HOST,
            self.host,
        ]

    def do(self, *command):
        check("ip", "netns", "exec", self.name, *command)

    def ip(self, *arguments):
        check("ip", "-n", self.name, *arguments)


@contextlib.contextmanager
def node(index):
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    need_program("ip", "iproute2")
    made = Node(index)
    check("ip", "netns", "add", made.name)
    try:
        made.ip("link", "set", "lo", "up")
        yield made
    finally:
        check("ip", "netns", "delete", made.name)


@contextlib.contextmanager
def linked_nodes():
    """Two nodes, each with the interface `link0` to the other."""
    with node(0) as first, node(1) as second:
        far_end = ("peer", "name", "link0", "netns", second.name)
        first.ip("link", "add", "name", "link0", "type", "veth", *far_end)
        for end in (first, second):
            end.ip("address", "add", f"{end.address}/24", "dev", "link0")
            end.ip("link", "set", "link0", "up")
        yield first, second


@contextlib.contextmanager
def switched_nodes(count):
    """Each has the interface `link0` to a switch, where its port is `port0`, `port1`, ..."""
    with contextlib.ExitStack() as stack:
        switch, *nodes = (stack.enter_context(node(index)) for index in (count, *range(count)))
        switch.ip("link", "add", "name", "bridge", "up", "type", "bridge")
        for index, own in enumerate(nodes):
            far_end = ("peer", "name", "link0", "netns", own.name)
            switch.ip("link", "add", "name", f"port{index}", "type", "veth", *far_end)
            switch.ip("link", "set", f"port{index}", "master", "bridge", "up")
            own.ip("address", "add", f"{own.address}/24", "dev", "link0")
            own.ip("link", "set", "link0", "up")
        yield nodes


def write_ssh_stand_in(path, nodes):
    """Like ssh, it runs the command on the node without the caller's environment."""
    kept = f'PATH="$PATH" XDG_CACHE_HOME={CACHE.parent} TEST_PROCESS_TOKEN="$TEST_PROCESS_TOKEN"'
    cases = "".join(
        f'{node.host}) shift; exec env -i {kept} {shlex.join(node.boot)} bash -c "$*";; '
        for node in nodes
    )
    path.write_text(f'#!/bin/sh\nwhile [ $# -gt 0 ]; do case "$1" in {cases} esac; shift; done\n')
    path.chmod(0o755)
