"""The steps of the batch job, one a file."""
