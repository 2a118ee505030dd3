source: {type: inline, fields: {path: [/photos/IMG_1.JPG, /photos/IMG_2.HEIC]}}
transforms: [decode]
