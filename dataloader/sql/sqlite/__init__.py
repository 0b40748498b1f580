"""SQLite, whose column types only suggest how a value is stored."""
