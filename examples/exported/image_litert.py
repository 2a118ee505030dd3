"""Classifies new.png with run/model.tflite, exported from a run of configs/shapes.yaml.

It needs ai-edge-litert, OpenCV and Pillow. Without a `rescale` in the spec, the input is uint8 from 0 to 255, and a
pretrained model scales it inside. Where the description's `resize` has `antialias: true`, as for a pretrained network,
use Pillow's `Image.resize` with the same `method` in place of OpenCV's.
"""

from pathlib import Path

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

image = ImageOps.exif_transpose(Image.open("new.png")).convert("RGBA")  # decode: upright, and on white
image = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))
image = cv2.resize(image, (32, 32), interpolation=cv2.INTER_LINEAR)  # resize: 32
image = image.astype(np.float32) / 255  # rescale

model = Interpreter("run/model.tflite").get_signature_runner()
[probabilities] = model(image=image[None])["label"]
print(Path("run/classes.txt").read_text(encoding="utf-8").splitlines()[probabilities.argmax()], probabilities.max())
