"""One module for each model family, found by being here.

A family has `contribute(case: Case, registry: Registry) -> Prediction`, and returns only its own part.
"""
