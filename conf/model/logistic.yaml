name: logistic
_target_: steadfit.models.logistic.fit_logistic
c: 1.0
for_numbers: {c: auto}
for_labels: {c: auto}
