"""DuckDB: what reading and writing share, and its reader."""
