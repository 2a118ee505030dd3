source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
transforms:
  - window: {size: 7, target: sold, group: shop}
