"""Making bundles of models that were trained with nnU-Net v2."""
