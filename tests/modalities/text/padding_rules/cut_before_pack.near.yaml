source: {type: csv, path: ../../../../sample_data/reviews/reviews.csv}
transforms:
  - tokenize: {tokenizer: "hf://HuggingFaceTB/SmolLM2-135M"}
  - pack: 512
  - shuffle
  - batch: 8
