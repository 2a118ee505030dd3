source:
  type: mix
  records: 20
  parts:
    many: {source: {type: inline, fields: {x: [1, 2, 3, 4, 5, 6]}}, weight: 1}
    few: {source: {type: inline, fields: {x: [7, 8]}}, weight: 1}
