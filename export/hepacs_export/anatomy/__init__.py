"""Training and measuring the models of segments and veins."""
