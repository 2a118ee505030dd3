source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
transforms:
  - filter: shop == 'north'
  - window: {size: 7, target: sold, order_by: day}
