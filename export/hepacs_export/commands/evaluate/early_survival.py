"""Measure a bundle of the early-survival family on another table."""

from hepacs_export.options import evaluation_command

app = evaluation_command("early-survival")
