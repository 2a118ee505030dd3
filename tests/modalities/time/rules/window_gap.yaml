source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
transforms:
  - filter: month(day) != 3
  - window: {size: 7, target: sold, group: shop, order_by: day}
