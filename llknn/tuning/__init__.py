"""Choosing settings from training rows: `candidates` lists them, and `search` races `trial`s."""
