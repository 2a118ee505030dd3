# A query's rows. For PostgreSQL, the url is as in postgresql://reader:${DB_PASSWORD}@host/database.
source:
  type: sql
  url: sqlite:///../sample_data/shops/shops.db
  query: SELECT day, shop, floor_m2, offer, sold FROM sales JOIN shops USING (shop)
  columns: {day: date}
split: {train: 0.8, validation: 0.2, order_by: day}
transforms:
  - map: {fields: {weekday: weekday(day)}}
  - shuffle
  - batch: 32
train:
  target: sold
  task: regression
  features: [floor_m2, offer, weekday]
