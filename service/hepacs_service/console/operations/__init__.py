"""The console's work on images."""
