"""The web console and its JSON API. Pages show what the API gives, and their forms post to it."""
