"""The model bundles that ship with hepacs, one folder each."""
