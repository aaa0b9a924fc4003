"""The steps before coding: the power transform, PCA and MFA, which `preprocessor` chains."""
