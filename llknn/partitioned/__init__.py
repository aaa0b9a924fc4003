"""Models too large for one process. Their rows are stored cell by cell, in *parts*.

dividing        the cells, and the rows of one part
layout          where each cell's rows lie
cached_rows     searching and gathering through a cache of cells
model           the model over such rows, and its probes and calibration
"""
