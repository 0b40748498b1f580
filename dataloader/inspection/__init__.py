"""Looks at a source's columns, and suggests how to load them."""
