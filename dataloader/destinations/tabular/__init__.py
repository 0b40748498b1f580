"""What the destinations that take rows share: column types, exact fitting, and modes."""
