"""The site's FHIR R4 server: laboratory results in, reports out."""
