"""Running the analysis as jobs: Celery, leases, completeness and kept stage outputs."""
