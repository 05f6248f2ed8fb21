"""The analysis of a liver scan, and the Celery tasks that run it."""
