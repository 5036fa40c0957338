"""The job's processes: their family tree, stacks, devices and deaths."""
