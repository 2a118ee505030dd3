source: {type: inline, fields: {path: [/photos/IMG_1.JPG, /photos/heic.jpg]}}
transforms: [decode]
