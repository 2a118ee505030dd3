source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
split: {train: 0.8, test: 0.2}
transforms:
  - window: {size: 7, target: sold, group: shop, order_by: day}
