source: {type: csv, path: by_class}
transforms: [shuffle: {shards: 4}, batch: 16]
