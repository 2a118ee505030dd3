source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
split: {train: 0.5, test: 0.5, group: shop}
transforms:
  - window: {size: 7, target: sold, group: shop, order_by: day}
