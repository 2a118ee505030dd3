source: {type: inline, fields: {text: ["[INST] Hello [/INST] Hi</s>"]}}
transforms:
  - tokenize: {tokenizer: "hf://owner/model", pad: false}
