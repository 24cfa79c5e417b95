"""The run store: its schema, ids and files."""
