"""A search over nine kinds of classifier, for any table with a column of two classes."""

from hepacs_export.tabular.recipes.automl.recipe import AutomlRecipe, evaluate

__all__ = ["AutomlRecipe", "evaluate"]
