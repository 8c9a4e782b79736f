"""One module for each study: a model and examples in, a typed record out."""
