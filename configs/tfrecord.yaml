# tf.train.Example records that hold encoded images. The features are read from the first record.
source:
  type: tfrecord
  path: ../sample_data/records/shapes.tfrecord
transforms:
  - decode: {field: png, channels: 1}
  - drop: [png]
  - shuffle
  - batch: 16
