# A format that only Python can read. `pure` lets the store keep what the function returns.
source:
  type: files
  path: ../sample_data/signals/*.sig
  label_from_filename: '^([a-z]+)-'
transforms:
  - map:
      function: signal_reader:read
      numpy: true
      pure: true
      inputs: [path]
      args: {gain: 0.001}
      outputs: {volts: {dtype: float32, shape: [64]}}
  - shuffle
  - batch: 4
train:
  target: label
  model: linear
