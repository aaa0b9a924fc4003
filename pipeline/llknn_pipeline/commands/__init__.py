"""Each command as a function. `llknn_pipeline` exports them, and the CLI calls them."""
