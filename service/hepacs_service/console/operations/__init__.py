"""What the console has a helper process do. Each function takes the `Site` first."""
