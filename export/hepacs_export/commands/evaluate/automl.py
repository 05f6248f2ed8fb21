"""Measure a bundle of the automl family on another table."""

from hepacs_export.options import evaluation_command

app = evaluation_command("automl")
