name: boosting
_target_: steadfit.models.boosting.fit_boosting
rounds: 1000
patience: 40
lr: 0.05
leaves: 16
min_leaf: 5
features: 0.5
subsample: 0.8
l2: 1.0
for_numbers: {rounds: 3000, patience: 100}
