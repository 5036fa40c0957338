"""Asks a scheduler over HTTP, again and again, whether its task has started."""

import sys
import time
from urllib.request import ProxyHandler, build_opener

while build_opener(ProxyHandler({})).open(sys.argv[1]).read() != b"RUNNING":
    time.sleep(0.3)
