source: {type: video_folder, path: ../../../../sample_data/moves}
transforms: [decode: video]
