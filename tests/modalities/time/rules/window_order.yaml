source: {type: csv, path: ../../../../sample_data/shops/sales.csv, columns: {day: date}}
transforms:
  - map: {fields: {day: day - 172800 * offer}}
  - window: {size: 7, target: sold, group: shop}
