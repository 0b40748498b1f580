"""For authors of source modules: check any source against the contract."""

from dataloader.testing.contract import Finding, assert_source, check_source

__all__ = ["Finding", "assert_source", "check_source"]
