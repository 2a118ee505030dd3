source: {type: files, path: ../../../sample_data/named}
transforms: [decode, batch: 8]
