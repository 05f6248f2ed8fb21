"""From scans, clinical data and outcomes to the one table that training reads."""
