"""Extractors, which turn each image or text into a row of numbers. Each has a file of its own.

To add one, write a file in this folder, as `grey.py` is written, with:

- a subclass of `extractor.Recipe`, whose fields are all that decides the features;
- the `extractor.Extractor` that its `load` returns, which may be the recipe itself.

One that learns from training images subclasses `codebooks.CodebookRecipe`, as `pyramid.py` does.
The stages then learn its codebook, once for each split, and the stores keep it.

Nothing lists the extractors: `extractor.recipe_types` finds them here. `extraction_blocks.py`, a
stage, runs any of them in resumable blocks. A model keeps the recipe, so new data needs no option.

Every file here is imported whenever one is needed, so import a heavy library inside the function
that needs it. A name for `--extract` goes into `readers/options.py`. A new option is declared
there, in `cli/read_options.py`, and as one for images in `readers/formats.py`.
"""
