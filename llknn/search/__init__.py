"""A sample's nearest training rows.

shortlists      the best rows that each sample has met so far
exact           the search through all rows
cells           the index: rows divided by k-means
rounded         the rows of each cell as bytes, and the scan through them
probing         the search through the index
recall          how many cells that must visit
"""
