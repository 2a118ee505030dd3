source: {type: csv, path: ../../sample_data/penguins/penguins.csv}
runtime: {service: 'grpc://localhost:5050'}
transforms: [map: {function: 'numpy:sign', numpy: true, inputs: year, outputs: {y: int64}}]
