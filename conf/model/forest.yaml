name: forest
_target_: steadfit.models.forest.fit_forest
trees: 200
extra_trees: 0.5
features: sqrt
min_leaf: 1
for_numbers: {features: 0.5}
