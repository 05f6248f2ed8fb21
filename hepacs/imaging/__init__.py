"""Reading DICOM and NIfTI, and the geometry of volumes."""
