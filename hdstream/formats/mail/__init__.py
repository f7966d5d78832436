"""Reads raw mail as its recipient sees it. `message` is the way in."""
