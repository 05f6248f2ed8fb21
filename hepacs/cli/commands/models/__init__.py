"""List, check, activate and export model bundles."""
