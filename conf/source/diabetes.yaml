# How far diabetes had advanced after a year in 442 patients, bundled with scikit-learn.
# From Efron, Hastie, Johnstone and Tibshirani.
name: diabetes
reader: diabetes
shape: [10]
