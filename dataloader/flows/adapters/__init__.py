"""The built-in adapters, found through the entry-point group `dataloader.adapters`."""
