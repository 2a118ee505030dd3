# Tomorrow's sales in each shop, from its last two weeks and what is known of tomorrow.
source:
  type: join
  key: shop
  sources:
    - {type: csv, path: ../sample_data/shops/sales.csv, columns: {day: date}}
    - {type: csv, path: ../sample_data/shops/shops.csv}
split: {train: 0.7, validation: 0.15, test: 0.15, order_by: day}
transforms:
  - map: {fields: {weekday: weekday(day)}}
  - categorize: weekday
  - window: {size: 14, fields: [sold, offer], target: sold, group: shop, known: [offer, weekday]}
train:
  target: sold_next
  task: regression
  features: [sold, offer, offer_next, weekday_next, floor_m2]
  epochs: 15
