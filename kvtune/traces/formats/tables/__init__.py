"""CSV, JSON and Parquet files as rows of named cells."""
