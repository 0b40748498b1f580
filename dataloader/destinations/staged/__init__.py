"""DuckDB and Delta Lake, whose columnar tables take a whole run in one write."""
