"""Taking a received object into the spool and the job store."""
