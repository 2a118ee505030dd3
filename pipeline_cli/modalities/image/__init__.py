"""Images, with their masks and boxes.

Limits:

- An image's declared size cannot show a crop that keeps its proportions, which is taken for a resize, nor half a turn
  that was saved into the pixels.
- JPEG keeps one colour for four pixels, so a few edge pixels of a colour mask may get another class.
- An array is seen to have its channels first only if its sides are of 8 pixels or more. `normalize`, `height()` and
  `width()` take any undeclared array as channels last.
- A run that was trained on arrays refuses new ones whose range is plainly another, such as 0 to 255 after 0 to 1. It
  cannot tell 0 to 1 from standardised pixels that it was trained on, nor BGR from RGB, and judges no flat vector.
- `coco` and `voc` read each annotated image's header once: 80 kB of a remote JPEG, and all of another remote image.
- Shuffled tiles whose images the store does not hold use temporary files of the decoded images' size, in `TMPDIR`.
- With `on_error: skip`, a `mosaic` has other partners once `pipe audit` has found bad files.
- An image must be decoded whole to be tiled. Only `predict` joins tiles, and only those of the last `tile`: scores
  count a pixel once for each tile that it lies in.
"""
