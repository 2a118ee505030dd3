"""Makes the three inputs of an exported forecast whose window goes through `scale_window`.

A window is a field's last `size` values, the oldest first. Unless its `fill` names a `strategy` or a `value`, give a
gap the last value that the series had before it, or else the window's first value. Then fill and normalise it as the
description says, as in table_onnx.py. `FIELD_next` takes the values that follow. With `scale_window`, the model's
output is in the data's own units.
"""

import numpy as np


def scaled(window, step):
    fit, mean = step["fitted"], np.mean(window)
    spread = np.mean(np.abs(window - mean))
    scale = spread + min(abs(mean) / 10, 2 * spread)
    values = (window - mean) / (scale or 1)
    level = mean + scale * (values[-len(fit["kernel"]) :] @ fit["kernel"] + fit["bias"])
    if not scale:
        scale = abs(mean) * fit["share_of_constant"] if mean else fit["scale_of_zeros"]
    return {step["field"]: values, step["level"]: level, step["scale"]: scale}
