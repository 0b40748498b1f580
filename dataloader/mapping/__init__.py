"""From source rows to typed rows and items."""
