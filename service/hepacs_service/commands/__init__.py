"""Commands of this package, found by `hepacs.shell`."""
