"""One module per scenario, each with `stage(stage)`. See `pytracer.demo.stage`."""
