# tests/adapters/test_service.py holds what workers give for this spec to a local run.
source: {type: files, path: "../../../sample_data/whistles/*/?.wav"}
transforms:
  - decode: audio
  - random_noise
  - spectrogram
  - random_mask
  - batch: 4
