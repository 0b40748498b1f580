"""Read-only pages for jobs, runs, rejects and the local store."""
