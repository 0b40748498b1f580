"""The built-in source modules. Each uses only the public names of `dataloader`."""
