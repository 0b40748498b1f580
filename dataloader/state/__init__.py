"""What is remembered between runs: lock, mark, ledger, rejects and history."""
