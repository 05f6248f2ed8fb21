"""Finding studies in an archive and bringing them in, behind the live scans."""
