# Class folders of sounds. It needs the `audio` extra.
source:
  type: audio_folder
  path: ../sample_data/whistles
split: {train: 0.75, validation: 0.25, stratify: label}
transforms:
  - decode: {format: audio, seconds: 0.4}
  - spectrogram: {mels: 32}
  - random_shift: 0.05
  - random_gain
  - shuffle
  - batch: 8
train:
  target: label
  epochs: 15
