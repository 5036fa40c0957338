"""Each module here has `detect(job) -> Iterable[Finding]`, and neither prints nor ranks."""
