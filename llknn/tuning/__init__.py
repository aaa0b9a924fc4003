"""Choosing settings from training rows: `search` races the `points` in `trial`s, by a `judge`."""
