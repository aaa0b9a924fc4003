"""scikit-learn estimators: each checks its input once, over a core that does not."""
