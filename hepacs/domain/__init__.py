"""The result, its evidence, its codes and the errors: what every other package speaks of."""
