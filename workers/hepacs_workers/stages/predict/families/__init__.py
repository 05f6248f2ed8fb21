"""One module for each model family, found by being here.

A family has `contribute(inputs, registry) -> Prediction`, and returns only its own part.
"""
