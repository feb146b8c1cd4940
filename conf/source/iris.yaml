# 150 irises of three species, bundled with scikit-learn. Measured by Edgar Anderson, published by R. A. Fisher.
name: iris
reader: iris
shape: [4]
