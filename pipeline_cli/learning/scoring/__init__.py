"""Each final score comes with a baseline's score on the same records, and with a 95% range.

A classifier gives one probability per class, also for two, and predicts the likeliest unless there is a `threshold`.
Classes are in natural order, or in that of `classes`.

Of two classes, `precision`, `recall`, `f1`, `fbeta` (beta is 1), `auc` and `pr_auc` are those of the second. Of more,
they are the plain mean of each class's own score. The first four then count only the classes that occur or are
predicted. `auc` and `pr_auc` count each class's probabilities in 256 to 4,096 bins, so with 100 classes or more,
`pr_auc` can be up to 0.01 below scikit-learn's.

A regression model standardises its target inside, so `mae` and `rmse` are in the target's own units. `loss` is on the
standardised target for `mse`, `mae`, `huber` and `log_cosh`. Weights, smoothing and penalties count in the training
loss, but not in that of validation or test. A loss or a weight that stops being finite fails the run with `nan-loss`.
In validation or test, the error names the record. If only the test loss fails, the model is kept.

The baseline gives the class shares or the mean of `train`. For a forecast, it repeats the last value or the last
season. A model gets a warning if it beats that neither by its task's `accuracy`, `rmse`, `mase`, `auc` or `iou`, nor by
one of `metrics`.

The range is Wilson's for a classifier's accuracy, and otherwise from 1,000 resamples of the records, in up to 256
random groups. It takes the records as independent, and says nothing of how another seed would train. Where a model
makes no mistake, resampling gives a single point.

### Records that were trained on

If `seen_in_training` is above 0, `run` and `evaluate` warn with `split-leak`, and add `unseen_loss`, `unseen_accuracy`
and so on. A table's row is recognised by the source's fields behind the features and the target, in any file, format or
order. If those have so few values that rows would agree by chance, its other columns must agree too. An image or other
file is recognised by its bytes, under any name or label, with any table features. All of `train` counts as trained on,
except what a `filter` on columns, or a `take` or `skip` in fixed order, leaves out.
"""
