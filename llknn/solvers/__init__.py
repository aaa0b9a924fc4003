"""The coding problem and its certificate, then one file a solver. `engine` ties them together."""
