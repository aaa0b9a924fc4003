"""Finding the images of a folder, and decoding them. `features/` makes numbers of them."""
