"""Reads HTML as its reader sees it. `visible` is the way in."""
