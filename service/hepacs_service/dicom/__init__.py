"""The DICOM network: listening, calling, DICOMweb and fetching."""
