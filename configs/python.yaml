# Records from a generator of your own. It is read once, so they are counted, split and shuffled as a file's are.
source:
  type: python
  function: waves:draw
  args: {count: 200}
split: {train: 0.8, validation: 0.2, stratify: shape}
transforms:
  - shuffle
  - batch: 16
train:
  target: shape
