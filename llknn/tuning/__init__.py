"""Choosing the settings that are left at `auto`, on held-out training rows.

choosing        the whole choice, and how named settings bind it
candidates      the short and the long list of what is tried
race            one step of it: candidates meet on more and more rows
trials          one candidate on some held-out rows
judge           how its answers there are counted
"""
