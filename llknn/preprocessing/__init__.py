"""The steps before coding: `fit` fits them to training rows, and `preprocessor` chains them."""
