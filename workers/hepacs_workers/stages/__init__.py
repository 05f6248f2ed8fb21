"""The stages of the analysis, a folder each. `pipeline.py` lists them in order."""
