# A workbook with a title above its header. It needs the `excel` extra.
source:
  type: excel
  path: ../sample_data/visits/visits.xlsx
  skip_rows: 2
split: {train: 0.8, validation: 0.2, group: patient}
transforms: [shuffle, batch: 32]
train: {target: minutes, features: [age, ward]}
