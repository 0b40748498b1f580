"""Where items and rows are delivered."""
