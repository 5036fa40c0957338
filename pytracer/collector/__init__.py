"""Moves what the processes of a node record into trace files, from outside the job."""
