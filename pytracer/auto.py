"""`import pytracer.auto` starts tracing into `PYTRACER_DIR`, or `traces`."""

from pytracer.capture.activation import start

start()
