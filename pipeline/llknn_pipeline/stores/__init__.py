"""The dataset, model and run stores: plain Zarr v3 groups, versioned and checksummed."""
