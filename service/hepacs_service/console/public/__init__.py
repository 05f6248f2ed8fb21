"""All that answers without a login. None of it holds patient data."""
