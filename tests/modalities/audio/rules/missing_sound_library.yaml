source: {type: files, path: rates}
transforms: [decode: audio]
# Without soxr
