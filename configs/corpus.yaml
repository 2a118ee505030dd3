# Plain text, a line to a record, as characters. For packed batches, see docs/jobs/language.md.
source: {type: text, path: ../sample_data/notes/*/*.txt, unit: line}
transforms:
  - tokenize: {unit: char, length: 64}
  - shuffle
  - batch: 8
