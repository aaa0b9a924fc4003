"""Fitting and using a model that no one process holds. docs/large-models.md gives the steps.

source          the training rows, a slice at a time
survey          samples of them, and their classes
preprocessing   the settings and the preprocessing
cells           the cells' centres
sorting         rows into cells and parts
indexing        the layout, the probes and the calibration, which complete the store
fit             the order of those steps, for `fit`, `evaluate` and `add`
routing         test rows to the tasks that hold their cells, and the answers back
"""
