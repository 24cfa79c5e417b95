"""Model components: encodings, activations and network bodies."""
