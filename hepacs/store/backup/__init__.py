"""A backup: a folder with a dump of the database, the files that it names, and a checksum of each."""
