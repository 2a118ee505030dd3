# Two views of each image, as in SimCLR (Chen and others, 2020). Try `pipe inspect --plot`.
# For photos, the paper crops to 224, with a blur of `kernel_size: 23`.
source: {type: image_folder, path: ../sample_data/shapes}
split: {train: 0.8, validation: 0.2}
transforms:
  - decode
  - views:
      count: 2
      transforms:
        - random_resized_crop: {size: 32, scale: [0.08, 1.0], method: bicubic}
        - random_flip
        - random_color: {brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2, chance: 0.8}
        - random_grayscale: 0.2
        - random_blur: {sigma: [0.1, 2.0], kernel_size: 3, chance: 0.5}
  - rescale: {fields: [image_0, image_1]}
  - shuffle
  - batch: 16
