"""The DICOM port: who may send, and what each sender is answered."""
