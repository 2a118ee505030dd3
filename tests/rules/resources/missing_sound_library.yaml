source: {type: files, path: ../data/rates}
transforms: [decode: audio]
