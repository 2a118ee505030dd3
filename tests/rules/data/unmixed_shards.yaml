source: {type: csv, path: by_class}
transforms: [shuffle: {shards: 2}, batch: 16]
