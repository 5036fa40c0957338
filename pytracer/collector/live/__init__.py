"""Watches a running job: stalls, snapshots, verdicts and aborts."""
