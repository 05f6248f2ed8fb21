"""How the results that were issued compare with what then happened."""
