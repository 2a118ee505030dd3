# Records written in the spec: the quickest way to see what a step does.
source:
  type: inline
  fields: {x: [1, 2, 3, 4, 5]}
transforms:
  - map: {fields: {y: 2 * x + 1}}
  - shuffle
  - batch: 2
