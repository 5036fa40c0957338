"""Is busy in an import for a long time, with a connection open."""

import importlib
import socket
import sys
from pathlib import Path

tracker = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
Path(sys.argv[2], "heavy.py").write_text("while True:\n    sum(range(1000))\n")
sys.path.append(sys.argv[2])
importlib.import_module("heavy")
