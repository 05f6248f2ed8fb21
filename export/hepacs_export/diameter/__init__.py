"""Training and measuring the network that outlines a lesion from a reader's diameter."""
