"""One package for each library that can fit a model. The registry loads them."""
