source: {type: files, path: rates}
transforms: [decode: {format: audio, sample_rate: 16000}]
