"""What every side of hepacs shares: settings, job store, clinical vocabulary and result types."""
