"""Measuring models: intervals, discrimination, calibration, usefulness, and the report that shows them."""
