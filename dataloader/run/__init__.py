"""One load from start to report."""
