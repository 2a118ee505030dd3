source: {type: files, path: rates}
transforms: [decode: raw]
