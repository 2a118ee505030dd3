source: {type: csv, path: ../../../../sample_data/reviews/reviews.csv}
transforms:
  - tokenize: {tokenizer: "hf://HuggingFaceTB/SmolLM2-135M", length: 512}
  - shuffle
  - batch: 8
  - causal_lm
