"""Training the ensembles that choose a resection and estimate survival after it."""
