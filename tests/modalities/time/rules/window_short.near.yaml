source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
transforms:
  - filter: shop == 'north' or day < '2024-01-09'
  - window: {size: 7, target: sold, group: shop, order_by: day}
