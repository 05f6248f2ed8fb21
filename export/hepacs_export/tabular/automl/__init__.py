"""A search over nine kinds of classifier, for any table with a column of two classes."""
