"""Models of tables: one trainer, and a recipe for each family."""
