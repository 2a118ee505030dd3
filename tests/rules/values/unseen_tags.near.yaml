source: {type: inline, fields: {day: [1, 2, 3, 4], tags: [cat dog, cat, dog, dog cat]}}
split: {train: 0.75, validation: 0.25, order_by: day}
transforms: [multi_hot: tags]
