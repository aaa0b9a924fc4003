"""Extractors, which turn each image into a row of numbers. One file holds one extractor.

To add one, write a file in this folder, as `grey.py` is written, with:

- a subclass of `extractor.Recipe`, whose fields are all that decides the features;
- the `extractor.Extractor` that its `load` returns, which may be the recipe itself.

Nothing lists the extractors: `extractor.recipe_types` finds them here. `stages/extract.py` runs
any of them in resumable blocks, and a model keeps the recipe, so new images need no option.

Every file here is imported whenever images are met, so import a heavy library inside the function
that needs it. An extractor that needs a new option declares it in `readers/options.py`, in
`cli/read_options.py`, and as one for images in `readers/formats.py`.
"""
