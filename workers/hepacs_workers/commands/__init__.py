"""Commands of this package, found by `hepacs.cli.main`."""
