"""The job database, which is the truth about every scan, result and delivery."""
