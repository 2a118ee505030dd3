source:
  type: mix
  parts:
    old:
      source: {type: inline, fields: {q: [Hello], a: [Hi]}}
      transforms:
        - chat: {prompt: q, response: a, tokenizer: "hf://owner/small"}
    new:
      source: {type: inline, fields: {q: [Bye], a: [Bye]}}
      transforms:
        - chat: {prompt: q, response: a, tokenizer: "hf://owner/large"}
