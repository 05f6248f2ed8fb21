"""Train models on public data or on your own patients."""
