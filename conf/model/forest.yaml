name: forest
_target_: steadfit.models.forest.fit_forest
trees: 200
extra_trees: 0.5
features: sqrt
min_leaf: 1
for_numbers: {features: 0.5}
for_labels: {extra_trees: 1.0, features: 0.3, min_leaf: 2}
