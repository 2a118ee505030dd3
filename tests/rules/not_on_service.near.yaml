source: {type: csv, path: ../../sample_data/penguins/penguins.csv}
runtime: {service: 'grpc://localhost:5050'}
transforms: [map: {fields: {y: year}}]
