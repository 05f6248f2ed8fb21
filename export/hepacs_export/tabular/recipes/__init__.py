"""The recipe of each family of models, for `training` to run."""
