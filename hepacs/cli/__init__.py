"""The `hepacs` command, and the commands that need only this package."""
