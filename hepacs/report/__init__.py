"""The report as one document, and its wording."""
