"""The pages and their API. A module here is found by itself, and none of its routes is open without a login.

It has `router`, and `LINK` if it wants a place in the menu.
"""
