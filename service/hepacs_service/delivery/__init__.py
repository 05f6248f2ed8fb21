"""Sending what the outbox holds to each destination."""
