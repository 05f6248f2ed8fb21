"""The liver's Couinaud segments and veins."""
