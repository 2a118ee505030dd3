train: train.txt
names: [circle, square, triangle]
