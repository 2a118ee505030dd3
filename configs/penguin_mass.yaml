# Regression on the same table, by extending its spec.
extends: penguins.yaml
transforms:
  - filter: not isnan(body_mass_g)
  - map:
      fields: {bill_ratio: bill_length_mm / bill_depth_mm}
  - shuffle
  - batch: 16
train:
  target: body_mass_g
  epochs: 60
  early_stopping: {patience: 5}
