"""`doctor --cluster`: tries a job's nodes, settings and collectives before the job starts."""
