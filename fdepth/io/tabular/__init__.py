"""Delimited text, workbooks and Parquet."""
