"""The hospital's side of hepacs: receiving, delivering and the clinical interfaces."""
