"""Clinical data: what hepacs knows of a patient besides the scan."""
