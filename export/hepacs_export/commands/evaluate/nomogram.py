"""Measure a bundle of the nomogram family on another table."""

from hepacs_export.options import evaluation_command

app = evaluation_command("nomogram")
