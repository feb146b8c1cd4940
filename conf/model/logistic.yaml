name: logistic
_target_: steadfit.models.logistic.fit_logistic
c: 1.0
