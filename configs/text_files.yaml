# Class folders of .txt files, in batches of like length for a model of your own.
source:
  type: text_folder
  path: ../sample_data/notes
transforms:
  - decode: text
  - tokenize: {pad: false}
  - categorize: label
  - select: [tokens, label]
  - shuffle
  - batch: {size: 8, by_length: tokens}
