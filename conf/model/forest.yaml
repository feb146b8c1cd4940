name: forest
_target_: steadfit.train.estimators.fit_forest
trees: 200
extra_trees: 0.5
features: sqrt
min_leaf: 1
