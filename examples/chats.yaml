# The data of trainer_resume.py. Its rows are short, so that a CPU can train on them.
source: {type: jsonl, path: ../sample_data/chats/garden.jsonl}
split: {train: 0.875, validation: 0.125}
transforms:
  - chat: {field: messages, tokenizer: "hf://HuggingFaceTB/SmolLM2-135M-Instruct"}
  - pack: {length: 128, mode: best_fit}
  - shuffle
  - batch: 1  # over all ranks, before gradients are accumulated
  - causal_lm
