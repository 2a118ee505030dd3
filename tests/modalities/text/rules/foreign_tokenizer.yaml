source: {type: csv, path: ../../../../sample_data/reviews/reviews.csv}
transforms: [tokenize]
train: {target: verdict, model: {type: pretrained, name: "hf://distilbert/distilbert-base-uncased"}}
