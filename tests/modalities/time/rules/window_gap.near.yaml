source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
transforms:
  - filter: day(day) == 1
  - window: {size: 3, target: sold, group: shop, order_by: day}
