"""Model bundles, which of them are in use, and the drift of their inputs."""
