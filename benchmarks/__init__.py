"""Each module times hepacs beside its baseline, in one run, and prints the ratio."""
