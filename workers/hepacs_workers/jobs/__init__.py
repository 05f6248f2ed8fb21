"""Running the analysis as jobs: Celery, leases, completeness and the stage cache."""
