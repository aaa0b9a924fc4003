"""Clusters of worker processes around a `distributed` scheduler, here or elsewhere."""
