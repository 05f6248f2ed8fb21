"""Training and measuring the further model families. Each is one `Recipe`, which `training` runs."""
