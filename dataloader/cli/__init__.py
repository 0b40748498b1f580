"""The commands: a module each, holding argument parsing and printing only."""
