"""Runs `doctor --cluster` on nodes in network namespaces."""

from concurrent.futures import ThreadPoolExecutor

from support.hangs import flat
from support.processes import PYTRACER, run


def doctor(nodes, *arguments, size=None, **env):
    """The exit code and the output of each. A list among the settings has a value for each."""

    def on(index):
        settings = {
            "NNODES": size or len(nodes),
            "NODE_RANK": index,
            "MASTER_ADDR": "192.0.2.1",
            "GLOO_SOCKET_IFNAME": "link0",
            **{name: own[index] if isinstance(own, list) else own for name, own in env.items()},
        }
        done = run([*nodes[index].boot, *PYTRACER, "doctor", "--cluster", *arguments], settings)
        print(f"{nodes[index].host}:\n{done.stdout}{done.stderr}")
        assert "Traceback" not in done.stderr
        return done.returncode, flat(done.stdout)

    with ThreadPoolExecutor(len(nodes)) as pool:
        return list(pool.map(on, range(len(nodes))))
