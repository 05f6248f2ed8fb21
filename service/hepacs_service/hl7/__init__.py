"""HL7 v2 over MLLP: laboratory results and patient merges in, reports out."""
