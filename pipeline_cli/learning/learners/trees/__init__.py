"""The learner of gradient-boosted trees, on LightGBM.

`columns.py` makes one matrix of the features, and `objectives.py` says what to fit for each target. Each epoch of
`fitting.py` boosts one member (`members.py`) on the folds of train (`inner_folds.py`). In the end all their trees are
joined into one LightGBM model (`model_text.py`), with which `trained_model.py` predicts.

Limits:

- `trees` hold all of `train` in memory, and their time grows with the classes, tags or numbers of the targets. A run
  that is stopped loses the epoch under way. Importing LightGBM takes a second or two more where scikit-learn is
  installed.
"""
