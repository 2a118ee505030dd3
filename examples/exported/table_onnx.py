"""Predicts a table's row with run/model.onnx, exported from a run of configs/text.yaml.

It needs onnxruntime and tokenizers, and does the steps that `train` adds to any table. Steps of your own, such as a
`map`, are listed in the description too, and are yours to write.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

record = {"text": "Arrived broken, and nobody answered.", "price": 25.0}
description = json.loads(Path("run/model.onnx.json").read_bytes())


def prepared(value, field, steps):
    for step in steps:
        fitted = step.get("fitted", {}).get(field)
        if step["step"] == "fill":
            value = value if value is not None and np.isfinite(value) else fitted
        elif step["step"] == "normalize":
            value = (value - fitted["mean"]) * fitted["factor"]
        elif step["step"] == "categorize":
            value = fitted.index(value) if value in fitted else len(fitted)
        elif step["step"] == "tokenize":
            tokenizer = Tokenizer.from_file(f"run/{step['file']}")
            # From tokenizers 1.0, it must be compiled first.
            ids = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode(value).ids
            value = ids + [step["padding"]] * ((step["length"] or 1) - len(ids))
        else:
            raise NotImplementedError(step)
    return value


inputs = {
    name: np.array([prepared(record[it["field"]], it["field"], it["steps"])], it["dtype"])
    for name, it in description["inputs"].items()
}
outputs = description["outputs"]
answers = onnxruntime.InferenceSession("run/model.onnx").run(list(outputs), inputs)
for output, [answer] in zip(outputs.values(), answers, strict=True):
    if output["task"] == "regression":
        print(*answer.ravel())
    elif output["task"] == "multilabel":
        print(*np.array(output["classes"])[answer >= output.get("thresholds", 0.5)])
    else:
        index = int(answer[1] >= output["thresholds"][0]) if "thresholds" in output else answer.argmax()
        print(output["classes"][index], answer[index])
