"""A real S3 server, SeaweedFS, on the loopback of a private network."""

import contextlib
import json
import subprocess
import sys
from dataclasses import dataclass

from support.environments import from_conda_forge
from support.networks import Node, node
from support.processes import PYTRACER, run, started, wait_until

URL = "s3://jobs/nightly"
ENVIRONMENT = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_SECRET_ACCESS_KEY": "tests-only",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_MAKE_BUCKET = """
from pyarrow import fs
store = fs.S3FileSystem(endpoint_override="http://127.0.0.1:8333", allow_bucket_creation=True)
store.create_dir("jobs")
for name in ("first", "warm/up"):  # a new server takes up to 20 s over one of its first writes
    with store.open_output_stream(f"jobs/{name}") as file:
        file.write(bytes(100_000))
"""
_COUNT = """
import urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
lines = opener.open("http://127.0.0.1:9324/metrics")
print(sum(float(l.split()[-1]) for l in lines if l.startswith(b"SeaweedFS_s3_request_total")))
"""


@dataclass
class ObjectStore:
    network: Node
    server: subprocess.Popen

    @property
    def inside(self):
        return ["ip", "netns", "exec", self.network.name]

    def on(self, host):
        """Runs a command on a host of that name, which reaches the store."""
        return [*self.network.boot[:-1], host]

    def pytracer(self, *arguments, **env):
        return run([*self.on("laptop"), *PYTRACER, *arguments], ENVIRONMENT | env)

    def python(self, code):
        return run([*self.on("laptop"), sys.executable, "-c", code], ENVIRONMENT)

    def requests(self):
        return float(self.python(_COUNT).stdout)


@contextlib.contextmanager
def object_store(directory):
    weed = from_conda_forge("seaweedfs", "seaweedfs") / "bin/weed"
    directory.mkdir()
    keys = {"accessKey": "tests", "secretKey": "tests-only"}
    user = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "users.json").write_text(json.dumps({"identities": [user]}))
    options = (
        *("-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"),
        *("-volume.max=50", "-volume.minFreeSpace=0", "-metricsPort=9324"),
        *("-dir=/tmp", "-s3", "-s3.config=/tmp/users.json"),
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": directory}
    with node(0) as network:
        # Its parts talk through sockets in /tmp, so it gets one of its own.
        own_tmp = "sh", "-c", 'mount --bind "$0" /tmp && exec "$@"', directory
        command = ["ip", "netns", "exec", network.name, *own_tmp, weed, "server", *options]
        with started(command, **quiet) as server:
            store = ObjectStore(network, server)
            wait_until(lambda: store.python(_MAKE_BUCKET).returncode == 0, "the store")
            yield store
