"""File formats: bytes to arrays with metadata, and back."""
