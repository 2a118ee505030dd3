# A tar shard in which 000.png and 000.cls are one record. `path` could be s3://bucket/train-{000..127}.tar.
source:
  type: webdataset
  path: ../sample_data/records/shapes.tar.gz
transforms:
  - decode: {field: png, channels: 1}
  - drop: [png]
  - shuffle
  - batch: 16
