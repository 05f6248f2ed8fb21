"""Durable files, logging and named pipes."""
