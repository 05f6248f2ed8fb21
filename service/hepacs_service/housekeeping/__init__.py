"""Deleting what is no longer needed or no longer allowed."""
