# 1,797 handwritten digits, bundled with scikit-learn. By E. Alpaydin and C. Kaynak.
name: digits
reader: digits
shape: [8, 8, 1]
